"""What the gate has to check."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.contest.ci.changes import Change
from harness.contest.ci.checks import GateCheck, refused_file
from harness.contest.ci.layout import survey
from harness.contest.store.names import name_of_part, path_part
from harness.core.errors import ProblemError, UsageError
from harness.core.problem import Problem
from harness.core.text import did_you_mean
from harness.formats import catalog
from harness.formats.format import split_tolerance, with_tolerance

_CANNOT_CHANGE_A_VERDICT = ("submissions/", "leaderboard/", "docs/")
_NOTE = re.compile(r"submissions/[^/]+/[^/]+/[^/]+\.md")


@dataclass(frozen=True)
class Plan:
    problems: dict[str, Problem] = field(default_factory=dict)
    """The problems to verify, keyed by path."""
    entries: dict[str, Problem] = field(default_factory=dict)
    """The path of each entry to check, with its problem."""
    settled: list[GateCheck] = field(default_factory=list)
    """Failures that were found without running anything."""


def make_plan(root: Path, changes: Sequence[Change] | None) -> Plan:
    """Plans the checks that the changes call for, or every check if `changes` is None."""
    folders = catalog.problem_paths(root)
    touched = [change.path for change in changes or ()]
    everything = changes is None or any(_affects_everything(path, folders) for path in touched)

    def is_touched(place: str) -> bool:
        return everything or any(f"{path}/".startswith(f"{place}/") for path in touched)

    entries, refusals = survey(root)
    plan = Plan(settled=[refusal for refusal in refusals if is_touched(refusal.path)])
    by_problem: dict[str, list[str]] = {
        name: [] for name, folder in folders.items() if folder.parent == root / "problems"
    }
    # Check notes too: one filed under an unknown problem makes a folder that later commands take for real.
    notes = [it.path for it in changes or () if not it.deleted and _NOTE.fullmatch(it.path)]
    for path in (*entries, *notes):
        by_problem.setdefault(name_of_part(path.split("/")[1]), []).append(path)
    for folder_name, paths in sorted(by_problem.items()):
        name, tolerance = (folder_name, None) if folder_name in folders else split_tolerance(folder_name)
        place = f"problems/{name if name in folders else path_part(name)}"
        chosen = [path for path in paths if is_touched(place) or is_touched(path)]
        if not (chosen or is_touched(place)):
            continue
        try:
            problem = _catalogued(name, folders, root)
        except ProblemError as error:
            plan.settled.append(GateCheck("problem", place, "error", str(error), verdict="problem_error"))
            reason = "Not checked, because its problem is broken."
            plan.settled.extend(GateCheck("entry", path, "error", reason, reach="neither") for path in chosen)
            continue
        if problem is None:
            reason = f"There is no problem '{name}'.{did_you_mean(name, folders)}"
            plan.settled.extend(refused_file(path, reason) for path in chosen)
            continue
        if is_touched(place):
            plan.problems[place] = problem
        try:
            variant = with_tolerance(problem, tolerance)
        except UsageError as error:
            plan.settled.extend(refused_file(path, str(error)) for path in chosen)
            continue
        plan.entries.update((path, variant) for path in chosen if path not in notes)
    return dataclasses.replace(plan, settled=list(dict.fromkeys(plan.settled)))


def _affects_everything(path: str, folders: dict[str, Path]) -> bool:
    parts = path.split("/")
    if parts[0] == "problems":
        return len(parts) < 3 or parts[1] not in folders
    return not (path.startswith(_CANNOT_CHANGE_A_VERDICT) or path.endswith(".md"))


def _catalogued(name: str, folders: dict[str, Path], root: Path) -> Problem | None:
    """Looks `name` up, never as a path: an entrant chooses it, and a problem's code is not sandboxed."""
    if name in folders:
        return dataclasses.replace(catalog.describe(folders[name]), origin=name)
    plain_name, variant = catalog.split_name(name)
    for problem in catalog.outside_problems(root):
        if problem.name == plain_name:
            return catalog.find_problem(Path(problem.origin).absolute(), root, variant)
    return None
