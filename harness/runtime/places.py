"""Finding the line that the entrant wrote, for code that is running or that Helion generated."""

import contextlib
import linecache
import os
import traceback
from collections.abc import Iterable
from pathlib import Path

from harness.core.source_lines import Place, place_behind_helion

_names: dict[str, str] = {}


def remember(files: Iterable[str]) -> None:
    """The files that were written to the working directory, with the entry point's first."""
    _names.update({os.path.abspath(file): file for file in files})


def own_files() -> dict[str, str]:
    """Each file's name in the entry, by its whole path."""
    return _names


def name_of(path: str) -> str | None:
    return _names.get(os.path.abspath(path))


def own_texts() -> dict[str, str]:
    """Each file's text, by its name. The entry may have removed or spoilt some."""
    texts = {}
    for path, file in _names.items():
        with contextlib.suppress(OSError, UnicodeError):
            texts[file] = Path(path).read_text(encoding="utf-8")
    return texts


def running_place() -> Place | None:
    """The innermost line of the entry that is being run."""
    for frame, line in traceback.walk_stack(None):
        path = frame.f_code.co_filename
        if file := name_of(path):
            return Place(file, line)
        if "_default_launcher" in frame.f_globals:
            return place_behind_helion(_names.values(), linecache.getlines(path)[:line])
    return None
