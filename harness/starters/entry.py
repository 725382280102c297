"""A first entry for a problem: the statement, the shapes, the signature and a kernel that copies."""

import ast
import itertools
import keyword
import re
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.languages import LANGUAGES
from harness.core.problem import Case, Problem
from harness.core.text import printable
from harness.starters import render, write_new_file

_PLAIN_CUDA = "cu"
STARTERS = {name: it.label for name, it in LANGUAGES.items()} | {_PLAIN_CUDA: "CUDA file"}
_MOST_STATEMENT_LINES = 70
_EXAMPLE_SECTION = re.compile(r"^## Example.*?(?=^## |\Z)", re.MULTILINE | re.DOTALL)
# The templates use these names, so an input with one of them is renamed to avoid shadowing it.
_TAKEN = {
    *("torch", "triton", "tl", "helion", "hl", "ctypes", "next", "isinstance", "self", "ctx", "data"),
    *("source", "out", "grid", "stream", "status", "launch", "compute"),
    *("copy_kernel", "grad_output", "BLOCK"),
    *("gluon", "gl", "tilelang", "T", "cute", "from_dlpack", "flat", "COMPILED", "str"),
}
_C_NUMBERS = {"int": "int64_t", "float": "double", "bool": "bool"}
_C_RESERVED = {
    *("auto", "bool", "case", "char", "const", "default", "delete", "do", "double", "float", "int", "long"),
    *(
        "new",
        "operator",
        "register",
        "short",
        "signed",
        "static",
        "switch",
        "template",
        "this",
        "union",
        "void",
    ),
    *("bytes", "THREADS"),
}


def default_path(problem: Problem, language: str) -> Path:
    return Path(_one_word(problem.name) + (".cu" if language == _PLAIN_CUDA else f"_{language}.py"))


def write_entry(problem: Problem, language: str, path: Path) -> None:
    if (language == _PLAIN_CUDA) != (path.suffix == ".cu"):
        raise UsageError(
            "The suffix decides how a file is judged: .cu goes with --lang cu, and only with that."
        )
    write_new_file(path, starter_source(problem, language))


def starter_source(problem: Problem, language: str) -> str:
    if ("cuda" if language == _PLAIN_CUDA else language) not in problem.rules.languages:
        raise UsageError(
            f"{problem.name} allows only {', '.join(problem.rules.languages)}. Choose one with --lang."
        )
    names = _parameter_names(problem)
    header_name = problem.name if _one_word(problem.name) == problem.name else None
    if language == _PLAIN_CUDA:
        return _plain_cuda(problem, names, header_name)
    return render(
        f"entry/{language}.py",
        header_name=header_name,
        notes=_notes(problem),
        is_model=problem.is_model,
        names=names,
        first_tensor=_first_tensor(problem, names),
        times_backward=any(case.direction == "backward" for case in problem.cases_of("benchmark")),
        backward_of=[names[problem.inputs.index(name)] for name in problem.backward_of],
        graded=[names[problem.inputs.index(name)] for name in problem.check.gradients],
    )


def _plain_cuda(problem: Problem, names: list[str], header_name: str | None) -> str:
    if problem.check.gradients:
        raise UsageError(
            f"{problem.name} grades gradients through autograd, which needs Python. Use --lang cuda."
        )
    reference = _reference(problem)
    inputs, outputs = _c_inputs(reference, names), _c_outputs(reference, problem)
    return render(
        "entry/plain.cu",
        header_name=header_name,
        # A backslash at the end would carry the comment on to the next line.
        notes=[line.rstrip("\\ \t") for line in _notes(problem)],
        parameters=[*(f"{kind} {name}" for name, kind in inputs.items()), *(f"void* {it}" for it in outputs)],
        source=next((name for name, kind in inputs.items() if kind.endswith("*")), outputs[0]),
        out=outputs[0],
        known=reference is not None,
        raises=any(case.raises for case in problem.cases),
    )


def _one_word(name: str) -> str:
    return re.sub(r"[^-.\w]", "_", name)


def _parameter_names(problem: Problem) -> list[str]:
    """Empty if the problem does not name its inputs."""
    names: list[str] = []
    # Where grad_output is an input, the template has no backward pass that uses the name.
    taken = _TAKEN - {"grad_output"} if problem.backward_of else _TAKEN
    for index, name in enumerate(problem.inputs):
        name = name if name.isascii() and name.isidentifier() else f"input_{index}"
        while name in taken or name in names or keyword.iskeyword(name):
            name += "_"
        names.append(name)
    return names


def _first_tensor(problem: Problem, names: list[str]) -> str | None:
    """The first input that reference() annotates as a tensor, if there is one."""
    reference = _reference(problem)
    for name, argument in zip(names, reference.args.args if reference else (), strict=False):
        if argument.annotation and ast.unparse(argument.annotation) in ("Tensor", "torch.Tensor"):
            return name
    return None


def _reference(problem: Problem) -> ast.FunctionDef | None:
    tree = ast.parse(problem.files.get("reference.py", "") if problem.inputs else "")
    functions = (it for it in tree.body if isinstance(it, ast.FunctionDef))
    return next((function for function in functions if function.name == "reference"), None)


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


def _c_inputs(reference: ast.FunctionDef | None, names: list[str]) -> dict[str, str]:
    """Each input's C type, by name. An input not annotated as a number is assumed to be a tensor."""
    arguments = reference.args.args if reference else []
    annotations = [ast.unparse(it.annotation) if it.annotation else "" for it in arguments]
    return {
        name + "_" * (name in _C_RESERVED): _C_NUMBERS.get(annotation, "const void*")
        for name, annotation in zip(
            names or ["input"], itertools.chain(annotations, itertools.repeat("")), strict=False
        )
    }


def _c_outputs(reference: ast.FunctionDef | None, problem: Problem) -> list[str]:
    count = len(problem.backward_of)
    match reference and reference.returns:
        case ast.Subscript(ast.Name("tuple" | "Tuple"), ast.Tuple(parts)) if not count:
            count = len(parts)
    return [f"out{number}" for number in range(count)] if count > 1 else ["out"]
