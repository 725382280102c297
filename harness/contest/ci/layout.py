"""The entries under submissions/, and any files there that could hide an entry or be mistaken for one."""

import collections
import os
from collections.abc import Iterator
from pathlib import Path

from harness.contest.ci.checks import GateCheck, refused_file
from harness.contest.store.entry_forms import entry_name
from harness.contest.store.names import checked_name, folded, look_alikes, name_of_part
from harness.contest.store.strays import ENTRY_DEPTH, why_stray
from harness.contest.store.workspace import Store, children
from harness.core.entry import LONE_FILES, WHERE_TO_START
from harness.core.errors import UsageError

_MOST_DEPTH = 32


def survey(root: Path) -> tuple[list[str], list[GateCheck]]:
    """The entries' relative paths, and the files refused. Links are refused, as they could lead anywhere."""
    if (root / "submissions").is_symlink():
        return [], [refused_file("submissions", "This is a symbolic link. Use a plain folder.")]
    author_twins = look_alikes(Store(root).authors())
    found = list(_walk(root, "submissions", author_twins))
    return [it for it in found if isinstance(it, str)], [it for it in found if isinstance(it, GateCheck)]


def _walk(root: Path, folder: str, author_twins: dict[str, str]) -> Iterator[str | GateCheck]:
    items, depth = children(root / folder), folder.count("/") + 2
    bad_names = {item.name: _why_misnamed(item, depth, author_twins) for item in items}
    entries = {item.name: entry_name(item.path) if depth == ENTRY_DEPTH else None for item in items}
    # NAME.py, NAME.cu and the folder NAME all count as the same entry name.
    keys = {it: (name is None, folded(name or name_of_part(it))) for it, name in entries.items()}
    spellings = collections.defaultdict(list)
    for item in items:
        if not bad_names[item.name]:
            spellings[keys[item.name]].append(item.name)
    for item in items:
        path = f"{folder}/{item.name}"
        if reason := bad_names[item.name]:
            yield refused_file(path, reason)
        elif twins := [name for name in spellings[keys[item.name]] if name != item.name]:
            yield refused_file(path, f"This name differs only in case, spelling or suffix from '{twins[0]}'.")
        elif item.is_symlink():
            yield refused_file(path, "This is a symbolic link. Commit the entry as a plain file.")
        elif entries[item.name] is not None:
            is_plain = item.is_file() or item.name[-3:] not in LONE_FILES
            yield path if is_plain else refused_file(path, "An entry with this suffix is a plain file.")
        elif item.is_dir() and depth == ENTRY_DEPTH:
            # A folder of notes or data is fine. Otherwise report the folder once, not each file in it.
            if next(_walk(root, path, author_twins), None):
                yield refused_file(
                    path, f"This folder holds code or links, but no entry point. {WHERE_TO_START}"
                )
        elif item.is_dir() and depth >= _MOST_DEPTH:
            yield refused_file(path, "This folder is nested too deeply.")
        elif item.is_dir():
            yield from _walk(root, path, author_twins)
        elif reason := why_stray(path.split("/")):
            yield refused_file(path, reason)


def _why_misnamed(item: os.DirEntry[str], depth: int, author_twins: dict[str, str]) -> str | None:
    """Why `kh rejudge` would skip this author's folder or this entry, if it would."""
    try:
        if depth == ENTRY_DEPTH and (name := entry_name(item.path)) is not None:
            checked_name(name, "entry's name")
        elif depth == ENTRY_DEPTH - 1 and item.is_dir(follow_symlinks=False):
            checked_name(author := name_of_part(item.name), "author")
            if author in author_twins:
                return f"The author {author!a} looks like the stored {author_twins[author]!a}."
    except UsageError as error:
        return str(error)
    return None
