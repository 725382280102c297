"""Files under submissions/ that seem to be meant as entries, but would never be judged."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from harness.store.names import folded

ENTRY_DEPTH = 4
"""The parts of submissions/PROBLEM/AUTHOR/NAME.py."""
_CODE_SUFFIX = re.compile(r"\.(?:py[3iwx]?|ipynb|cu|cpp)(?: *\.txt)?[. ]*$")


def why_stray(parts: list[str]) -> str | None:
    """`parts` is a file's path in the workspace. Entries, notes, data and hidden files give None."""
    name, in_place = parts[-1], len(parts) == ENTRY_DEPTH
    if name.endswith(".py"):
        return None if in_place else "An entry is a file at submissions/PROBLEM/AUTHOR/NAME.py."
    # A name in capitals, such as README, is a note.
    lacks_suffix = in_place and "." not in name and not name.isupper()
    if lacks_suffix or (_CODE_SUFFIX.search(folded(name)) and not name.startswith(".")):
        return "An entry is a Python file whose name ends in exactly .py. Rename it."
    return None


def stray_warnings(root: Path, within: str = "") -> Iterator[str]:
    """`within` is one problem's folder in submissions/."""
    pending = [["submissions", *filter(None, [within])]]
    while pending:
        parts = pending.pop()
        try:
            with os.scandir(os.path.join(root, *parts)) as listing:
                items = sorted(listing, key=lambda item: item.name)
        except OSError:
            # If it could hold an entry, the store reports it.
            continue
        for item in items:
            if item.is_dir(follow_symlinks=False) or (len(parts) < ENTRY_DEPTH - 1 and os.path.isdir(item)):
                pending += [] if item.name.startswith(".") else [[*parts, item.name]]
            elif reason := why_stray([*parts, item.name]):
                yield f"{item.path} is not judged. {reason}"
