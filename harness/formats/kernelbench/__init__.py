"""Describing a KernelBench problem file without importing it, since importing some downloads a model."""

import ast
import dataclasses
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.core import limits
from harness.core.errors import ProblemError
from harness.core.options import AS_WRITTEN, Variant
from harness.core.problem import Case, Check, Limits, Needs, Problem, Rules, Tolerance
from harness.core.settings import read_text
from harness.core.text import decode_text
from harness.formats import needs
from harness.formats.format import Format, require_sizes

MODULE = "kernelbench_problem"
TEXT_ORIGIN = "problem_source"
"""What a problem that was given as text is called in messages."""
_REQUIRED = ("Model", "get_inputs", "get_init_inputs")
_MODEL_CLASS = re.compile(r"^class Model\b", re.MULTILINE)
_TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 1e-2}
_TRIALS = 5
# A model's weights reach 8 GB. They are built in host memory, and held twice if they have to be copied.
_LIMITS = Limits(memory_gb=32.0)
_VARIANT_SUFFIX = re.compile(r"(?:-(fp16|bf16))?(?:-(tf32|no-tf32))?(-shrunk)?$")


def recognises(path: Path) -> bool:
    try:
        raw = path.read_bytes() if path.suffix == ".py" and path.is_file() else b""
    except OSError:
        return False
    # A file in another encoding is recognised too, so that `describe` can say what is wrong with it.
    return bool(_MODEL_CLASS.search(decode_text(raw, errors="replace")))


def describe(path: Path) -> Problem:
    level = path.resolve().parent.name
    name = (
        f"kernelbench-{level}-{path.stem}" if re.fullmatch(r"level\d+", level) else f"kernelbench-{path.stem}"
    )
    return _described(read_text(path), name, path)


def from_text(text: str, variant: Variant = AS_WRITTEN) -> Problem:
    """The problem whose file would hold `text`, named after its hash. Raises ProblemError."""
    try:
        raw = text.encode()
    except UnicodeError:
        raise ProblemError(f"{TEXT_ORIGIN} is not valid Unicode text.") from None
    if len(raw) > limits.SOURCE_BYTES:
        raise ProblemError(f"{TEXT_ORIGIN} is larger than the limit of {limits.SOURCE_BYTES >> 20} MiB.")
    source = decode_text(raw)
    name = f"kernelbench-{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    problem = dataclasses.replace(_described(source, name, Path(TEXT_ORIGIN)), title=name)
    return FORMAT.variant_of(problem, variant)


def _described(source: str, name: str, path: Path) -> Problem:
    tree = needs.parse(path, source)
    defined = needs.bound_names(tree)
    if missing := [required for required in _REQUIRED if required not in defined]:
        raise ProblemError(f"{path} must define {' and '.join(missing)} to be a KernelBench problem.")
    downloads = needs.mentions(tree, "from_pretrained")
    return Problem(
        name=name,
        format="kernelbench",
        title=" ".join(re.sub(r"^\d+_", "", path.stem).replace("_", " ").split()),
        statement=f"# {name}\n\nWrite a `ModelNew` that matches `Model`.\n\n````python\n{source}\n````\n",
        sha256=hashlib.sha256(source.encode()).hexdigest(),
        origin=str(path),
        files={f"{MODULE}.py": source},
        visible_files=(f"{MODULE}.py",),
        public_files=(f"{MODULE}.py",),
        is_model=True,
        cases=(Case("test", {}), Case("benchmark", {})),
        inputs=_forward_arguments(tree),
        check=_check("fp32"),
        rules=Rules(inputs_writable=True),
        limits=_LIMITS,
        needs=Needs(
            needs.imported_packages(MODULE, {MODULE: tree}),
            obstacle="downloads a pretrained model, and entries have no network" if downloads else None,
        ),
    )


def with_variant(problem: Problem, variant: Variant) -> Problem:
    """Each precision and TF32 setting is a problem of its own, with its own leaderboard."""
    precision = variant.precision or "fp32"
    suffix = "" if precision == "fp32" else f"-{precision}"
    suffix += {None: "", True: "-tf32", False: "-no-tf32"}[variant.tf32]
    suffix += "-shrunk" if variant.shrink else ""
    sha256 = hashlib.sha256((problem.sha256 + suffix).encode()).hexdigest() if suffix else problem.sha256
    return dataclasses.replace(
        problem,
        name=problem.name + suffix,
        sha256=sha256,
        # A shrunk problem is not timed, since its times would say nothing about the real size.
        cases=problem.cases_of("test") if variant.shrink else problem.cases,
        check=_check(precision),
        variant=variant,
    )


def split_name(name: str, variant: Variant) -> tuple[str, Variant]:
    """Splits a name such as `kernelbench-x-fp16` into a plain name and a variant."""
    found = _VARIANT_SUFFIX.search(name)
    if not (found and name.startswith("kernelbench-")):
        return name, variant
    named = {"precision": found[1], "tf32": found[2] and found[2] == "tf32"}
    changes = {key: value for key, value in named.items() if getattr(variant, key) is None}
    variant = dataclasses.replace(variant, shrink=variant.shrink or bool(found[3]))
    return name[: found.start()], dataclasses.replace(variant, **changes)  # type: ignore[arg-type]


def _check(precision: str) -> Check:
    tolerance = Tolerance(rtol=_TOLERANCES[precision], atol=_TOLERANCES[precision])
    return Check({"default": tolerance}, widen=False, trials=_TRIALS)


def _forward_arguments(tree: ast.Module) -> tuple[str, ...]:
    for model in tree.body:
        if isinstance(model, ast.ClassDef) and model.name == "Model":
            for method in model.body:
                if isinstance(method, ast.FunctionDef) and method.name == "forward":
                    return tuple(argument.arg for argument in method.args.args[1:])
    return ()


def with_sizes(problem: Problem, case: Case, sizes: Mapping[str, Any]) -> Problem:
    """The sizes are the module's variables. Each is set again right after the statement that sets it."""
    lines, known = [], []
    for statement in ast.parse(problem.files[f"{MODULE}.py"]).body:
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        names = [it.id for target in targets for it in ast.walk(target) if isinstance(it, ast.Name)]
        lines += [ast.unparse(statement), *(f"{name} = {sizes[name]!r}" for name in names if name in sizes)]
        known += names
    require_sizes(sizes, known)
    return dataclasses.replace(problem, files={f"{MODULE}.py": "\n".join(lines)})


FORMAT = Format(
    "kernelbench",
    "a .py file with a class Model",
    recognises,
    describe,
    with_variant,
    split_name,
    with_sizes=with_sizes,
)
