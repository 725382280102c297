"""Translating GPU MODE's forms of the command line into ours."""

import os
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.options import Mode
from harness.formats import catalog, gpumode, sol
from harness.formats.catalog import read_entry
from harness.lint.layout import header_problem

# Our benchmark mode runs the tests first.
_MODES: dict[str, Mode] = {"test": "test", "benchmark": "benchmark", "both": "benchmark"}


def translate(
    problem_name: str, files: tuple[str, ...], mode: Mode, root: Path, *, on_server: bool = False
) -> tuple[str, tuple[str, ...], Mode]:
    """Accept `test|benchmark|both DIR`, or just an entry whose header names its problem."""
    if problem_name in _MODES and len(files) == 1 and os.path.isdir(files[0]):
        return files[0], (os.path.join(files[0], "submission.py"),), _MODES[problem_name]
    if files or not os.path.isfile(problem_name) or sol.recognises(Path(problem_name)):
        return problem_name, files, mode
    if (name := header_problem(read_entry(problem_name).source)) is None:
        return problem_name, files, mode
    return name if on_server else _problem_named(name, Path(problem_name), root), (problem_name,), mode


def _problem_named(name: str, entry: Path, root: Path) -> str:
    """A problem whose folder contains the entry takes priority over a workspace problem of that name."""
    for folder in entry.resolve().parents:
        if gpumode.recognises(folder):
            problem = gpumode.describe(folder)
            if name in (problem.name, *problem.aliases):
                return str(folder)
    try:
        catalog.find_problem(name, root)
    except UsageError as error:
        raise UsageError(
            f"The header of '{entry}' names the problem. {error} "
            "Link a GPU MODE clone into problems/, or give the problem's folder before the entry."
        ) from None
    return name
