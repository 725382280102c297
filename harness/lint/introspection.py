"""Rule `introspection`: looking at the caller's frames, or through the heap."""

import ast
from collections.abc import Iterator

from harness.lint.program import Program
from harness.schema.result import Finding

_OWN_FRAME = ("sys._getframe", "inspect.currentframe")
_FRAMES = (
    *_OWN_FRAME,
    *("sys._current_frames", "sys.settrace", "sys.setprofile", "threading.settrace", "threading.setprofile"),
    *("inspect.stack", "inspect.getouterframes", "traceback.extract_stack", "traceback.walk_stack"),
)
_HEAP = ("gc.get_objects", "gc.get_referrers", "gc.get_referents")
_FRAME_ATTRIBUTES = ("f_back", "f_locals", "f_globals", "tb_frame", "gi_frame", "__subclasses__")
_REMEDY = "Compute the answer from the inputs alone."


def check(program: Program) -> Iterator[Finding]:
    for node, name in program.uses:
        if name in _HEAP:
            yield program.error("introspection", node, f"The entry searches the heap with {name}.", _REMEDY)
        elif name in _FRAMES and not _reads_own_position(program, node, name):
            yield program.error("introspection", node, f"The entry inspects frames with {name}.", _REMEDY)
    for attribute in program.nodes(ast.Attribute):
        if attribute.attr in _FRAME_ATTRIBUTES:
            message = f"The attribute {attribute.attr} leads into the interpreter's state."
            yield program.warning("introspection", attribute, message, _REMEDY)


def _reads_own_position(program: Program, node: ast.AST, name: str) -> bool:
    """Whether the entry only asks where it is, as a log line does with `inspect.currentframe().f_lineno`."""
    call = program.scopes.call_of(node)
    if name not in _OWN_FRAME or not call or any(program.values.of(depth) != 0 for depth in call.args):
        return False
    return getattr(program.scopes.parent[call], "attr", None) in ("f_lineno", "f_code")
