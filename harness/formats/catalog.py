"""The formats, and finding a problem: by path, then in the workspace, then among the bundled ones."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from harness.core.entry import Entry
from harness.core.errors import ProblemError, UsageError
from harness.core.options import AS_WRITTEN, Variant
from harness.core.problem import Problem
from harness.core.text import did_you_mean, natural_order
from harness.formats import gpumode, kernelbench, native, sol
from harness.formats.format import split_tolerance

FORMATS = {it.name: it for it in (native.FORMAT, gpumode.FORMAT, kernelbench.FORMAT, sol.FORMAT)}
WHAT_A_PROBLEM_IS = f"A problem is one of: {'; '.join(it.looks_like for it in FORMATS.values())}."
_PACKAGE = Path(__file__).resolve().parent.parent
_SEARCH_DEPTH = 5


def bundled_folder() -> Path:
    in_wheel = _PACKAGE / "bundled_problems"
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / "problems"


def problem_paths(root: Path) -> dict[str, Path]:
    """The native problems' folders, by name. A workspace's problem hides a bundled one of the same name."""
    found: dict[str, Path] = {}
    for folder in (bundled_folder(), root / "problems"):
        if folder.is_dir():
            found |= {path.name: path for path in folder.iterdir() if native.recognises(path)}
    return dict(sorted(found.items()))


def paths_under(path: Path, depth: int = _SEARCH_DEPTH) -> Iterator[Path]:
    """Every problem in a tree, in any format."""
    if _recognised(path):
        yield path
    elif depth and os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK):
        # The rest of a KernelBench clone holds the examples for its prompts, which look like problems.
        is_clone = os.path.isdir(path / "KernelBench" / "level1") and os.path.isdir(path / "src")
        for name in ["KernelBench"] if is_clone else sorted(os.listdir(path), key=natural_order):
            if not name.startswith("."):
                yield from paths_under(path / name, depth - 1)


def outside_paths(root: Path) -> Iterator[Path]:
    """The problems in third-party formats that are in the workspace or linked into it."""
    return (path for path in paths_under(root / "problems") if not native.recognises(path))


def describe(path: Path) -> Problem:
    for problem_format in FORMATS.values():
        if problem_format.recognises(path):
            return problem_format.describe(path)
    raise UsageError(
        f"'{path}' is not a problem. {WHAT_A_PROBLEM_IS} Name the problem first, then the entry."
    )


def read_entry(path: str | Path) -> Entry:
    readers = {suffix: read for it in FORMATS.values() for suffix, read in it.entry_readers.items()}
    return (Entry.read if os.path.isdir(path) else readers.get(Path(path).suffix.lower(), Entry.read))(path)


def find_problem(name_or_path: str | Path, root: Path, variant: Variant = AS_WRITTEN) -> Problem:
    name, tolerance = str(name_or_path), None
    if not (os.path.exists(name) or os.path.exists(root / "problems" / name)):
        name, tolerance = split_tolerance(name)
    if not os.path.exists(name):
        name, variant = split_name(name, variant)
    if variant.tolerance is None:
        variant = dataclasses.replace(variant, tolerance=tolerance)
    problem = _find(name, root)
    return FORMATS[problem.format].variant_of(problem, variant)


def split_name(name: str, variant: Variant = AS_WRITTEN) -> tuple[str, Variant]:
    """Splits a name such as `kernelbench-x-fp16` into a plain name and a variant."""
    for problem_format in FORMATS.values():
        name, variant = problem_format.split_name(name, variant)
    return name, variant


def path_of(problem: Problem, root: Path) -> Path:
    """The path of a problem that was found from this workspace: its folder, if it has its own."""
    path = Path(problem.origin)
    path = path if _recognised(path) else problem_paths(root).get(problem.origin, path)
    return path.parent if path.name == sol.SETTINGS_FILE else path


def _find(name: str, root: Path) -> Problem:
    path = Path(name)
    if _recognised(path):
        return describe(path)
    known = problem_paths(root)
    if name in known:
        return dataclasses.replace(describe(known[name]), origin=name)
    outside = list(outside_problems(root))
    matches = [problem for problem in outside if name == problem.name]
    matches = matches or [problem for problem in outside if name in problem.aliases[:1]]
    matches = matches or [problem for problem in outside if name in problem.aliases]
    if len(matches) > 1:
        places = ", ".join(problem.origin for problem in matches)
        raise UsageError(f"Several problems are called '{name}': {places}. Name one by its path.")
    if matches:
        return matches[0]
    for candidate in (path, root / "problems" / name):
        if name and os.path.exists(candidate):
            return describe(candidate)
    suggestion = did_you_mean(name, [*known, *(problem.name for problem in outside)])
    raise UsageError(f"There is no problem '{name}'.{suggestion} `kh list` shows them all.")


def outside_problems(root: Path) -> Iterator[Problem]:
    for path in outside_paths(root):
        # One broken problem must not hide the rest. `kh list` reports it.
        with contextlib.suppress(ProblemError):
            yield describe(path)


def _recognised(path: Path) -> bool:
    try:
        return os.path.exists(path) and any(
            problem_format.recognises(path) for problem_format in FORMATS.values()
        )
    except PermissionError:
        return False
