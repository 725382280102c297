"""The entries under submissions/, and whatever there could hide one or pose as one."""

import collections
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from harness.ci.report import GateCheck, refused_file
from harness.schema.errors import HarnessError
from harness.store.names import name_of_part

_ENTRY_DEPTH = 4


def survey(root: Path) -> tuple[list[str], list[GateCheck]]:
    """The entries' relative paths, and the files refused. Links are refused, as they could lead anywhere."""
    if (root / "submissions").is_symlink():
        return [], [refused_file("submissions", "This is a symbolic link. Use a plain folder.")]
    found = list(_walk(root, "submissions")) if (root / "submissions").is_dir() else []
    return [it for it in found if isinstance(it, str)], [it for it in found if isinstance(it, GateCheck)]


def _walk(root: Path, folder: str) -> Iterator[str | GateCheck]:
    try:
        with os.scandir(root / folder) as listing:
            items = sorted(listing, key=lambda item: item.name)
    except OSError as error:
        raise HarnessError(f"Cannot list {root / folder}: {error.strerror}.") from None
    spellings = collections.defaultdict(list)
    for item in items:
        spellings[_folded(item.name)].append(item.name)
    for item in items:
        path = f"{folder}/{item.name}"
        depth = path.count("/") + 1
        if twins := [name for name in spellings[_folded(item.name)] if name != item.name]:
            yield refused_file(path, f"This name differs only in case or spelling from '{twins[0]}'.")
        elif item.is_symlink():
            yield refused_file(path, "This is a symbolic link. Commit the entry as a plain file.")
        elif item.name.endswith(".py") and depth == _ENTRY_DEPTH and item.is_file():
            yield path
        elif item.is_dir() and (depth < _ENTRY_DEPTH or not item.name.endswith(".py")):
            yield from _walk(root, path)
        elif item.name.endswith(".py"):
            yield refused_file(path, "An entry is a file at submissions/PROBLEM/AUTHOR/NAME.py.")


def _folded(part: str) -> str:
    return unicodedata.normalize("NFKC", name_of_part(part)).casefold()
