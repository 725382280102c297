"""What a problem in a third-party format needs of a machine, found without running any of its code."""

import ast
import importlib.util
import re
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path

from harness.core.errors import ProblemError
from harness.core.problem import Needs, Problem
from harness.host.devices import Device

_BLACKWELL = 10
FIRST_WITH_FLOAT8 = (8, 9)
_FLOAT8 = re.compile(r"\bfloat8_e(?:4m3fn|5m2)\b")


def parse(path: Path | str, source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise ProblemError(f"{path}{line}: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise ProblemError(f"{path} is not Python source: {error}.") from None


def bound_name(node: ast.AST) -> str | None:
    """The name that the node defines, assigns or imports. A star import gives "*"."""
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            return name
    return node.asname or node.name if isinstance(node, ast.alias) else None


def bound_names(tree: ast.Module) -> set[str]:
    return set(filter(None, map(bound_name, ast.walk(tree))))


def mentions(tree: ast.Module, attribute: str) -> bool:
    return any(isinstance(node, ast.Attribute) and node.attr == attribute for node in ast.walk(tree))


def of_code(main: str, modules: Mapping[str, ast.Module], obstacle: str | None = None) -> Needs:
    """What the module `main` needs. `modules` are the problem's own."""
    multiplies_fp4 = mentions(modules[main], "float4_e2m1fn_x2") and mentions(modules[main], "_scaled_mm")
    return Needs(imported_packages(main, modules), _BLACKWELL if multiplies_fp4 else None, obstacle)


def imported_packages(main: str, modules: Mapping[str, ast.Module]) -> tuple[str, ...]:
    """What importing `main` always imports, beyond the standard library and the problem's own modules."""
    found, pending = {main}, [main]
    while pending:
        for node in modules[pending.pop()].body:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names = [node.module]
            new = {name.partition(".")[0] for name in names} - found
            found |= new
            pending += new & modules.keys()
    return tuple(sorted(found - modules.keys() - sys.stdlib_module_names))


def why_unsupported(problem: Problem, device: Device) -> str | None:
    """Why the problem cannot run here, worded to follow "The problem", or None if it can."""
    needs = problem.needs
    if needs.obstacle:
        return needs.obstacle
    if missing := [name for name in needs.packages if importlib.util.find_spec(name) is None]:
        return f"needs the Python package {' and '.join(missing)}, which is not installed"
    if needs.compute_capability and device.capability[0] < needs.compute_capability:
        return f"needs an NVIDIA GPU of compute capability {needs.compute_capability}.0 or later"
    return why_too_old(problem, device.capability) if device.is_gpu else None


def why_too_old(problem: Problem, capability: tuple[int, int]) -> str | None:
    """Decided from the problem and the GPU alone, never from an entry's error, which could be faked."""
    if capability >= FIRST_WITH_FLOAT8 or not _uses_float8(problem):
        return None
    return "uses float8, which needs a GPU of compute capability 8.9 or later"


def _uses_float8(problem: Problem) -> bool:
    """Whether its shapes, its data or its code name such a dtype. Comments and docstrings do not count."""
    texts = [str(case.shape) for case in problem.cases]
    for name, text in problem.files.items():
        if not name.endswith(".py"):
            texts.append(text)
        elif _FLOAT8.search(text):
            for node in ast.walk(parse(name, text)):
                match node:
                    case ast.Attribute(attr=word) | ast.Name(id=word) | ast.Constant(value=str(word)):
                        texts += [word] if word.isidentifier() else []
    return any(map(_FLOAT8.search, texts))
