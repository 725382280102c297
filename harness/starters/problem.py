"""A small problem that works, to be edited into a new one."""

import keyword
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.problem import Problem
from harness.starters import render, write_new_folder

_FILES = ("README.md", "problem.toml", "task.py", "inputs.py", "reference.py")


def write_problem(name: str, root: Path) -> Path:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(
            f"'{name}' cannot name a problem, since an entry may be a function of that name. "
            "Use letters, digits and underscores, as in row_softmax."
        )
    folder = root / "problems" / name
    write_new_folder(folder, {file: render(f"problem/{file}", name=name) for file in _FILES})
    return folder


def has_scaffolds_statement(problem: Problem) -> bool:
    """Whether most of the template's statement is still there. A sentence or two may be kept on purpose."""
    lines = render("problem/README.md", name="").splitlines()
    sentences = [line for line in lines if " " in line and not line.startswith("#")]
    return sum(line in problem.statement for line in sentences) > len(sentences) / 2
