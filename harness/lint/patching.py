"""Rule `patching`: replacing parts of torch, the clocks or the problem."""

import ast
import re
from collections.abc import Iterator

from harness.lint.modules import OWN
from harness.lint.program import Program, shown
from harness.lint.values import within
from harness.schema.result import Finding

_PROTECTED = ("torch", "time", "timeit", "datetime", "triton.testing", "harness", "__main__", "reference")
_SETTING = re.compile(
    r"(torch\.backends|torch\.utils\.deterministic|triton\.knobs|.*\._?config)\.|sys\.(path|argv)|os\.environ"
)
# Entries patch these to work round a compiler's faults. No time or answer passes through them.
_TOOLCHAIN = ("torch.utils.cpp_extension", "torch._inductor", "torch._dynamo", "torch.version", "torch.hub")
_WATCHED = ("triton", "helion", "builtins", "numpy", "task", "utils", "sys.modules")
_SETTERS = (
    *("builtins.setattr", "builtins.delattr", "builtins.object.__setattr__", "builtins.type.__setattr__"),
    *("unittest.mock.patch.object", "unittest.mock.patch.multiple"),
)
_REMEDY = "Leave the libraries as they are, and call your own function instead."


def check(program: Program) -> Iterator[Finding]:
    for node, target in _replacements(program):
        if _SETTING.match(target) or within(target, OWN):
            continue
        message = f"The entry replaces {shown(target)}."
        protected = within(target, *_PROTECTED) and not within(target, *_TOOLCHAIN)
        if protected and not _looks_harmless(program, node):
            yield program.error("patching", node, message, _REMEDY)
        elif within(target, *_PROTECTED, *_WATCHED):
            yield program.warning("patching", node, message, _REMEDY)


def _replacements(program: Program) -> Iterator[tuple[ast.AST, str]]:
    values = program.values
    for attribute in program.nodes(ast.Attribute):
        if not isinstance(attribute.ctx, ast.Load) and (owner := values.name(attribute.value)):
            yield attribute, f"{owner}.{attribute.attr}"
        elif attribute.attr in ("update", "__setitem__") and (owner := values.namespace(attribute.value)):
            yield attribute, f"{owner}.*"
    for item in program.nodes(ast.Subscript):
        if isinstance(item.ctx, ast.Load):
            continue
        key = values.text(item.slice) or "*"
        if owner := values.namespace(item.value):
            yield item, f"{owner}.{key}"
        elif values.name(item.value) == "sys.modules":
            yield item, key if within(key, *_PROTECTED) else f"sys.modules.{key}"
    for call, name in program.calls:
        if name in _SETTERS and call.args and (owner := values.name(call.args[0])):
            yield call, f"{owner}.{(values.text(call.args[1]) if call.args[1:] else None) or '*'}"
        elif name == "unittest.mock.patch" and call.args and (target := values.text(call.args[0])):
            yield call, target


def _looks_harmless(program: Program, node: ast.AST) -> bool:
    """Whether this only sets a constant, or fills in a name for an older release under `if not hasattr`."""
    statement = program.scopes.parent[node]
    match statement, program.scopes.parent.get(statement):
        case ast.Assign(value=ast.Constant(bool() | int() | float() | str())), _:
            return True
        case _, ast.If(test=ast.UnaryOp(ast.Not(), ast.Call(function)), orelse=[]):
            return program.values.name(function) == "builtins.hasattr"
    return False
