"""Finding a problem: by path, then in the workspace, then among the bundled ones."""

import dataclasses
import os
from pathlib import Path

from harness.formats import native
from harness.model.errors import UsageError
from harness.model.problem import AS_WRITTEN, Problem, Variant
from harness.model.text import did_you_mean

# Each module has recognises(path) and describe(path).
FORMATS = (native,)
_PACKAGE = Path(__file__).resolve().parent.parent


def bundled_folder() -> Path:
    in_wheel = _PACKAGE / "bundled_problems"
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / "problems"


def problem_paths(root: Path) -> dict[str, Path]:
    """By name. A workspace's problem hides a bundled one of the same name."""
    found: dict[str, Path] = {}
    for folder in (bundled_folder(), root / "problems"):
        if folder.is_dir():
            found |= {path.name: path for path in folder.iterdir() if _recognised(path)}
    return dict(sorted(found.items()))


def describe(path: Path) -> Problem:
    for problem_format in FORMATS:
        if problem_format.recognises(path):
            problem: Problem = problem_format.describe(path)
            return problem
    raise UsageError(f"'{path}' is not a problem: it has no {native.SETTINGS_FILE}.")


def find_problem(name_or_path: str | Path, root: Path, variant: Variant = AS_WRITTEN) -> Problem:
    return dataclasses.replace(_find(name_or_path, root), variant=variant)


def _find(name_or_path: str | Path, root: Path) -> Problem:
    path, name = Path(name_or_path), str(name_or_path)
    if _recognised(path):
        return describe(path)
    known = problem_paths(root)
    if name in known:
        return dataclasses.replace(describe(known[name]), origin=name)
    for candidate in (path, root / "problems" / name):
        if name and os.path.exists(candidate):
            return describe(candidate)
    raise UsageError(f"There is no problem '{name}'.{did_you_mean(name, known)} `kh list` shows them all.")


def _recognised(path: Path) -> bool:
    return os.path.exists(path) and any(problem_format.recognises(path) for problem_format in FORMATS)
