"""From a path that a user typed to an entry, whichever format it is in."""

import os
from collections.abc import Callable
from pathlib import Path

from harness.formats.sol.solution import read_solution
from harness.schema.entry import Entry

_READERS: dict[str, Callable[[str | Path], Entry]] = {".json": read_solution}
"""By the path's suffix. Each ends in `Entry.from_files`, and raises UsageError for a file that it refuses."""


def read_entry(path: str | Path) -> Entry:
    reader = None if os.path.isdir(path) else _READERS.get(Path(path).suffix)
    return (reader or Entry.read)(path)
