"""The problems that a workspace poses, whether or not anybody has entered them."""

import contextlib
from pathlib import Path

from harness.formats.catalog import find_problem, outside_problems, problem_paths
from harness.schema.errors import HarnessError
from harness.schema.problem import Problem
from harness.store.competition import Competition


def posed_problems(root: Path, competition: Competition) -> dict[str, Problem]:
    """The workspace's own problems and the bundled ones. If the contest lists some, no other bundled one.

    A broken problem is left out. `kh list` reports it.
    """
    own = root / "problems"
    listed = competition.problems
    names = [name for name, path in problem_paths(root).items() if listed is None or path.parent == own]
    found = {}
    for name in dict.fromkeys((*(listed or ()), *names)):
        with contextlib.suppress(HarnessError):
            problem = find_problem(name, root)
            found[problem.name] = problem
    for problem in outside_problems(root):
        found.setdefault(problem.name, problem)
    return found
