"""A first entry for a problem: the statement, the shapes, the signature and a kernel that copies."""

import ast
import keyword
import re
from pathlib import Path

from harness.schema.errors import UsageError
from harness.schema.problem import Case, Problem
from harness.schema.text import printable
from harness.starters.new_files import write_new_file
from harness.starters.rendering import render

STARTERS: tuple[str, ...] = ("helion", "triton", "cuda", "torch")
_MOST_STATEMENT_LINES = 70
_EXAMPLE_SECTION = re.compile(r"^## Example.*?(?=^## |\Z)", re.MULTILINE | re.DOTALL)
# The templates use these names, so an input with one of them is renamed to avoid shadowing it.
_TAKEN = {
    *("torch", "triton", "tl", "helion", "hl", "ctypes", "next", "isinstance", "self", "ctx", "data"),
    *("source", "out", "grid", "stream", "status", "launch", "compute"),
    *("copy_kernel", "grad_output", "BLOCK"),
}


def default_path(problem: Problem, language: str) -> Path:
    return Path(f"{_one_word(problem.name)}_{language}.py")


def write_entry(problem: Problem, language: str, path: Path) -> None:
    write_new_file(path, starter_source(problem, language))


def starter_source(problem: Problem, language: str) -> str:
    if language not in problem.rules.languages:
        raise UsageError(
            f"{problem.name} allows only {', '.join(problem.rules.languages)}. Choose one with --lang."
        )
    names = _parameter_names(problem)
    return render(
        f"entry/{language}.py",
        header_name=problem.name if _one_word(problem.name) == problem.name else None,
        notes=_notes(problem),
        format=problem.format,
        names=names,
        first_tensor=_first_tensor(problem, names),
        graded=[names[problem.inputs.index(name)] for name in problem.check.gradients],
    )


def _one_word(name: str) -> str:
    return re.sub(r"[^-.\w]", "_", name)


def _parameter_names(problem: Problem) -> list[str]:
    """Empty if the problem does not name its inputs."""
    names: list[str] = []
    for index, name in enumerate(problem.inputs):
        name = name if name.isascii() and name.isidentifier() else f"input_{index}"
        while name in _TAKEN or name in names or keyword.iskeyword(name):
            name += "_"
        names.append(name)
    return names


def _first_tensor(problem: Problem, names: list[str]) -> str | None:
    """The first input that reference() annotates as a tensor, if there is one."""
    tree = ast.parse(problem.files["reference.py"] if problem.format == "native" else "")
    for function in tree.body:
        if isinstance(function, ast.FunctionDef) and function.name == "reference":
            for name, argument in zip(names, function.args.args, strict=False):
                if argument.annotation and ast.unparse(argument.annotation) in ("Tensor", "torch.Tensor"):
                    return name
    return None


def _notes(problem: Problem) -> list[str]:
    """The lines of the opening comment. Control codes are removed, so the statement cannot escape it."""
    statement = _EXAMPLE_SECTION.sub("", problem.statement) or problem.title
    lines = [line for line in statement.strip().removeprefix("# ").splitlines() if not line.startswith("```")]
    if len(lines) > _MOST_STATEMENT_LINES:
        lines[_MOST_STATEMENT_LINES:] = ["... (`kh show` prints the rest)"]
    for heading, cases in (
        ("Tests", problem.cases_of("test")),
        ("Benchmarks", problem.cases_of("benchmark")),
    ):
        if any(case.shape for case in cases):
            lines += ["", f"{heading}:", *map(_shape_line, cases)]
    text = re.sub(r"\n{3,}", "\n\n", printable("\n".join(lines)))
    return text.splitlines()


def _shape_line(case: Case) -> str:
    return f"  {case.label}" + (f"  (must raise {case.raises})" if case.raises else "")
