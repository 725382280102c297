"""Rules `entry-point`, `module-name` and `header`: whether the entry is laid out as the harness expects."""

import io
import re
from collections.abc import Iterator

from harness.core.entry import Entry
from harness.core.problem import Problem
from harness.core.text import printable
from harness.core.verdict import Finding
from harness.lint.modules import LIBRARIES, OWN, module_name
from harness.lint.program import Program
from harness.lint.values import within

_CAN_DEFINE_NAMES = (
    *(f"builtins.{name}" for name in ("globals", "locals", "vars", "exec", "eval", "setattr")),
    *("sys.modules", "sys._getframe", "inspect.currentframe"),
)
_DIRECTIVE = re.compile(r"(?:#|//)[ \t]*!POPCORN[ \t]+leaderboard[ \t]+(\S{1,200})", re.IGNORECASE)


def check_module_names(program: Program) -> Iterator[Finding]:
    for name, file in program.scopes.modules.files.items():
        if (short := name.removeprefix(f"{OWN}.")) in LIBRARIES:
            message = f"The file would hide the module {short}, or be hidden by it."
            yield Finding("module-name", "error", message, remedy="Rename it.", file=file)


def check_entry_point(program: Program, problem: Problem, entry: Entry) -> Iterator[Finding]:
    """Refuses a file only if the worker is certain to find nothing to call in it."""
    main = program.scopes.main
    if program.entry_points or main.library_stars or "__getattr__" in main.variables:
        return
    if not any(within(name, module_name(main.file), *_CAN_DEFINE_NAMES) for _, name in program.uses):
        message = f"The file has no entry point. Define {_wanted(problem, entry)}."
        yield Finding(
            "entry-point", "error", message, None, "Put it at the top level of the file.", main.file
        )


def _wanted(problem: Problem, entry: Entry) -> str:
    if entry.entry_point:
        return entry.entry_point.name
    if problem.is_model:
        return "a class ModelNew"
    name = problem.entry_function or problem.plain_name
    if not name.isidentifier():
        return "custom_kernel(data) or a class ModelNew"
    return f"custom_kernel(data), a class ModelNew, or a function named {name}"


def header_problem(source: str) -> str | None:
    """The problem that the entry says it is for."""
    return _read_header(source)[0]


def check_header(entry: Entry, problem: Problem) -> Iterator[Finding]:
    name, line = _read_header(entry.source)
    if name and name not in (problem.name, *problem.aliases):
        message = f"The header names the problem {printable(name)}, but this is {problem.name}."
        yield Finding(
            "header", "warning", message, line, "Check the problem, or correct the header.", entry.main_file
        )


def _read_header(source: str) -> tuple[str | None, int | None]:
    """The name and the line of `#!POPCORN leaderboard NAME`, if that is in the opening comment block."""
    for number, line in enumerate(map(str.strip, io.StringIO(source)), 1):
        if line and not line.startswith(("#", "//")):
            break
        if match := _DIRECTIVE.match(line):
            return match[1], number
    return None, None
