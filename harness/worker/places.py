"""Finding the line that the entrant wrote, for code that is running or that Helion generated."""

import linecache
import os
import re
import traceback
from collections.abc import Sequence

from harness.schema.entry import MAIN_FILE

# Helion writes such a comment above the code that it generates for each statement.
_ORIGIN = re.compile(rf"\s*# src\[{re.escape(MAIN_FILE)}:(\d+)\]")


def line_behind_helion(generated: Sequence[str]) -> int | None:
    """The entry's line from which the last of these lines was generated, if Helion generated it."""
    line = None
    for text in reversed(generated):
        if origin := _ORIGIN.match(text):
            line = int(origin[1])
        elif line and not text.lstrip().startswith("#"):
            break
    return line


def running_line() -> int | None:
    """The innermost line of the entry that is being run."""
    own_file = os.path.abspath(MAIN_FILE)
    for frame, line in traceback.walk_stack(None):
        file = frame.f_code.co_filename
        if file == own_file:
            return line
        if "_default_launcher" in frame.f_globals:
            return line_behind_helion(linecache.getlines(file)[:line])
    return None
