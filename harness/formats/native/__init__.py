"""Describing a problem folder without running any of it."""

import ast
import hashlib
import json
from dataclasses import replace
from pathlib import Path

from harness.core.errors import ProblemError
from harness.core.problem import Problem
from harness.core.settings import SettingsTable, read_text
from harness.core.text import did_you_mean
from harness.formats.format import Format
from harness.formats.native import problem_toml
from harness.formats.needs import bound_name, parse

SETTINGS_FILE = "problem.toml"
GRADIENT_INPUT = "grad_output"
_CODE_FILES = ("task.py", "inputs.py", "reference.py")


def recognises(path: Path) -> bool:
    return (path / SETTINGS_FILE).is_file()


def describe(folder: Path) -> Problem:
    settings = SettingsTable.read(folder / SETTINGS_FILE)
    file = problem_toml.read_file(settings)
    files = {name: read_text(folder / name) for name in _CODE_FILES}
    trees = {name: parse(folder / name, source) for name, source in files.items()}
    _check_inputs(
        settings, file.inputs, _find_function(folder / "reference.py", trees["reference.py"], "reference")
    )
    generate = _find_function(folder / "inputs.py", trees["inputs.py"], "generate")
    reader = problem_toml.CaseReader(file.schema, takes_distribution(files["inputs.py"]))
    cases = problem_toml.read_cases(settings, reader)
    _check_shapes(settings, generate, reader.own_keys)
    has_check = _has_check_function(trees["reference.py"])
    name = folder.resolve().name
    readme = folder / "README.md"
    problem = Problem(
        name=name,
        format="native",
        title=name if file.title is None else file.title,
        statement=read_text(readme) if readme.exists() else "",
        origin=str(folder),
        files=files,
        visible_files=("task.py",),
        cases=cases,
        inputs=file.inputs,
        output_axes=file.output_axes,
        check=problem_toml.read_check(settings, file, has_function=has_check),
        rules=problem_toml.read_rules(file),
        limits=file.limits,
        sha256=_fingerprint(settings, files),
        own_checker="check" if has_check else None,
        mean=file.score.mean,
        format_version=file.schema,
        public_files=("task.py", "reference.py"),
    )
    return _timed_as(file.score.timed, problem)


def _timed_as(timed: str, problem: Problem) -> Problem:
    if timed == "both":
        cases = (replace(it, direction="backward") if it.kind == "benchmark" else it for it in problem.cases)
        return replace(problem, cases=tuple(cases))
    if timed == "backward":
        # The entry returns only the gradients, so it has no untimed forward pass to move work into.
        return replace(
            problem,
            inputs=(*problem.inputs, GRADIENT_INPUT),
            output_axes=(),
            check=replace(problem.check, gradients=()),
            backward_of=problem.check.gradients,
        )
    return problem


def takes_distribution(inputs_source: str) -> bool:
    function = _find_function(Path("inputs.py"), ast.parse(inputs_source), "generate")
    if function is None or function.args.kwarg:
        return True
    return "distribution" in (argument.arg for argument in (*function.args.args, *function.args.kwonlyargs))


def _has_check_function(tree: ast.Module) -> bool:
    """A `check` that the file itself uses is only a helper, such as one that validates the inputs."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == "check")
    return _binds_globally(tree, "check") and not any(isinstance(name.ctx, ast.Load) for name in names)


def _binds_globally(node: ast.AST, name: str) -> bool:
    has_own_scope = isinstance(node, ast.FunctionDef | ast.ClassDef | ast.comprehension)
    inner = () if has_own_scope else ast.iter_child_nodes(node)
    return bound_name(node) == name or any(_binds_globally(child, name) for child in inner)


def _fingerprint(settings: SettingsTable, files: dict[str, str]) -> str:
    """Hash only what affects a verdict or a time, so that rewording the statement makes no record stale."""
    decisive = {key: value for key, value in settings.values.items() if key not in ("title", "output_axes")}
    return hashlib.sha256(json.dumps([decisive, files], sort_keys=True).encode()).hexdigest()


def _find_function(path: Path, tree: ast.Module, name: str) -> ast.FunctionDef | None:
    """None if the name is bound in some other way, which only running the file can show."""
    for node in ast.walk(tree):
        if bound_name(node) == name:
            return node if isinstance(node, ast.FunctionDef) and not node.decorator_list else None
    raise ProblemError(f"{path} must define a function named {name}.")


def _check_inputs(
    settings: SettingsTable, inputs: tuple[str, ...], reference: ast.FunctionDef | None
) -> None:
    if reference is None:
        return
    arguments = reference.args
    taken = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
    too_many = len(inputs) > len(taken) and arguments.vararg is None
    if too_many or len(inputs) < len(taken) - len(arguments.defaults):
        settings.fail(
            "inputs",
            f"names {len(inputs)}, but reference() in reference.py takes {', '.join(taken) or 'none'}. "
            "List one name for each.",
        )


def _check_shapes(
    settings: SettingsTable, generate: ast.FunctionDef | None, own_keys: tuple[str, ...]
) -> None:
    if generate is None:
        return
    arguments = generate.args
    first, *positional = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)] or [""]
    keywords = dict(
        zip((argument.arg for argument in arguments.kwonlyargs), arguments.kw_defaults, strict=True)
    )
    taken = [*positional, *keywords]
    required = positional[: len(positional) - len(arguments.defaults)]
    required += [name for name, default in keywords.items() if default is None]
    if clashing := [name for name in taken if name in own_keys and name != "raises"]:
        raise ProblemError(f"generate() in inputs.py takes {clashing[0]}, a case's own setting. Rename it.")
    for key in problem_toml.CASE_LISTS:
        for index, shape in enumerate(settings.values[key]):
            if first in shape:
                settings.fail(
                    f"{key}[{index}].{first}",
                    "cannot be passed: generate() in inputs.py must take the random generator first, "
                    f"as in generate(rng, {first}).",
                )
            for name in shape:
                if name not in (*taken, *own_keys) and arguments.kwarg is None:
                    remedy = f"{did_you_mean(name, taken)} It takes {', '.join(taken)}."
                    settings.fail(
                        f"{key}[{index}].{name}", f"is not taken by generate() in inputs.py.{remedy}"
                    )
            for name in required:
                if name not in shape:
                    settings.fail(
                        f"{key}[{index}].{name}", "is missing, and generate() in inputs.py needs it. Add it."
                    )


FORMAT = Format("native", f"a folder with a {SETTINGS_FILE}", recognises, describe)
