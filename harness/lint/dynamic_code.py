"""Rule `dynamic-code`: code that the static checks cannot read. Generating a kernel is legal."""

import ast
from collections.abc import Iterator

from harness.lint.program import Program, shown
from harness.lint.values import UNKNOWN, within
from harness.schema.result import Finding

_RUNNERS = ("builtins.exec", "builtins.eval", "builtins.compile", "types.FunctionType")
_LOADERS = ("marshal.loads", "pickle.loads", "runpy.run_path", "runpy.run_module", "types.CodeType")
_IMPORTERS = ("importlib.import_module", "builtins.__import__")
_DECODERS = ("base64", "binascii", "zlib", "gzip", "bz2", "lzma", "marshal", "builtins.bytes.fromhex")
_REMEDY = "Write the code out in the file."


def check(program: Program) -> Iterator[Finding]:
    values = program.values
    seen: set[ast.AST] = set()
    for call, name in program.calls:
        if name in _RUNNERS and _is_encoded(program, call, seen):
            message = f"The entry hides code in encoded data, and passes it to {shown(name)}."
            yield program.error("dynamic-code", call, message, _REMEDY)
        elif name in _RUNNERS or name in _LOADERS:
            message = f"The code that {shown(name)} is given is checked only as it runs."
            yield program.warning("dynamic-code", call, message, _REMEDY)
        elif call.args and values.of(call) is UNKNOWN and _names_library(program, call, name):
            message = f"The name that {shown(name)} looks up is computed, so it is checked only as it runs."
            yield program.warning("dynamic-code", call, message, "Write the name out.")


def _is_encoded(program: Program, call: ast.Call, seen: set[ast.AST]) -> bool:
    """Whether the code comes straight from a decoder. Honest generated code may embed a decoded cubin."""
    source: ast.AST | None = call.args[0] if call.args else None
    while source and source not in seen:
        seen.add(source)
        match source:
            case ast.Call(function) if within(program.values.name(function), *_DECODERS):
                return True
            case ast.Call(ast.Attribute(receiver, "decode")):
                source = receiver
            case ast.Name() if len(bindings := program.scopes.bindings(source) or []) == 1:
                source = bindings[0].value if isinstance(bindings[0].value, ast.AST) else None
    return False


def _names_library(program: Program, call: ast.Call, name: str) -> bool:
    if name == "builtins.getattr":
        return within(program.values.name(call.args[0]), "torch.ops", "torch.nn", "sys", "os", "builtins")
    return name in _IMPORTERS
