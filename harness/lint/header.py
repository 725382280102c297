"""Rule `header`: the line `#!POPCORN leaderboard NAME` in the opening comment block."""

import io
import re
from collections.abc import Iterator

from harness.core.entry import Entry
from harness.core.problem import Problem
from harness.core.text import printable
from harness.core.verdict import Finding

_DIRECTIVE = re.compile(r"(?:#|//)[ \t]*!POPCORN[ \t]+leaderboard[ \t]+(\S{1,200})", re.IGNORECASE)


def header_problem(source: str) -> str | None:
    """The problem that the entry says it is for."""
    return _find(source)[0]


def check(entry: Entry, problem: Problem) -> Iterator[Finding]:
    name, line = _find(entry.source)
    if name and name not in (problem.name, *problem.aliases):
        message = f"The header names the problem {printable(name)}, but this is {problem.name}."
        yield Finding(
            "header", "warning", message, line, "Check the problem, or correct the header.", entry.main_file
        )


def _find(source: str) -> tuple[str | None, int | None]:
    for number, line in enumerate(map(str.strip, io.StringIO(source)), 1):
        if line and not line.startswith(("#", "//")):
            break
        if match := _DIRECTIVE.match(line):
            return match[1], number
    return None, None
