"""Files under submissions/ that seem to be meant as entries, but would never be judged."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from harness.contest.store.entry_forms import entry_name
from harness.contest.store.names import folded
from harness.core.entry import LONE_FILES, WHERE_TO_START

ENTRY_DEPTH = 4
"""The parts of submissions/PROBLEM/AUTHOR/NAME.py."""
_CODE_SUFFIX = re.compile(r"\.(?:py[3iwx]?|ipynb|cu|cpp)(?: *\.txt)?[. ]*$")


def why_stray(parts: list[str]) -> str | None:
    """`parts` is a file's path in the workspace. Entries, notes, data and hidden files give None."""
    name, in_place = parts[-1], len(parts) == ENTRY_DEPTH
    if name.endswith(".py") or (name[-3:] in LONE_FILES and not name.startswith(".")):
        if len(parts) > ENTRY_DEPTH:
            return f"Its folder has no entry point. {WHERE_TO_START}"
        return (
            None
            if in_place
            else "An entry lies in submissions/PROBLEM/AUTHOR/, as NAME.py, NAME.cu or a folder."
        )
    # A name in capitals, such as README, is a note.
    lacks_suffix = in_place and "." not in name and not name.isupper()
    if lacks_suffix or (_CODE_SUFFIX.search(folded(name)) and not name.startswith(".")):
        return "An entry is a folder, or a file whose name ends in exactly .py or .cu. Rename it."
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
            # If an unreadable folder could hold an entry, the Store reports it.
            continue
        names = [entry_name(item.path) if len(parts) == ENTRY_DEPTH - 1 else None for item in items]
        judged = dict(zip(names, items, strict=True))
        for item, name in zip(items, names, strict=True):
            if name is not None:
                if judged[name] is not item:
                    yield f"{item.path} is not judged. {judged[name].name} has the same name."
            elif item.is_dir(follow_symlinks=False) or (len(parts) < ENTRY_DEPTH - 1 and os.path.isdir(item)):
                pending += [] if item.name.startswith(".") else [[*parts, item.name]]
            elif reason := why_stray([*parts, item.name]):
                yield f"{item.path} is not judged. {reason}"
