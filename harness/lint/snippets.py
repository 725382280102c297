"""The size, in statements, of Triton or assembly that is held in a string."""

import ast
import re
import textwrap
from dataclasses import dataclass

from harness.lint.cpp_sources import without_comments
from harness.lint.parsing import Function, Unparsable, parse
from harness.lint.useful_statements import Knowledge, useful_statements

_WRITING_CALL = re.compile(r"store|atomic|scatter|barrier|signal|wait|inline_asm|[^_]_$")
_WRITING_INSTRUCTION = re.compile(r"\b(st|stmatrix|red|atom|cp|bar|barrier|mbarrier|multimem|sust|call)\b")
_PURE_BUILTINS = ("range", "min", "max", "float", "int", "len", "abs")
# How much snippet text is parsed for one entry. Beyond that, lines are counted instead of statements.
_MOST_PARSED_CHARS = 256 << 10


@dataclass(frozen=True)
class Snippet:
    statements: int
    writes: bool
    """Whether the snippet may write to memory, in which case it counts even if its result is never read."""


class Snippets:
    def __init__(self) -> None:
        self._known: dict[tuple[str, bool], Snippet] = {}
        self._budget = _MOST_PARSED_CHARS

    def read(self, text: str, *, assembly: bool) -> Snippet:
        if (text, assembly) not in self._known:
            self._known[text, assembly] = _assembly(text) if assembly else self._triton(text)
        return self._known[text, assembly]

    def _triton(self, text: str) -> Snippet:
        """The text is parsed as it stands: Helion's placeholders, such as `{x}`, are valid Python sets."""
        self._budget -= len(text)
        if self._budget < 0 or (tree := _parsed(text)) is None:
            return Snippet(line_count(text), writes=True)
        known = Knowledge(runs=lambda node: True, truth=_truth, has_effect=may_write)
        bodies = [node for node in ast.walk(tree) if isinstance(node, Function | ast.Module)]
        useful = {statement for body in bodies for statement in useful_statements(body, known)}
        writes = any(isinstance(node, ast.Call) and may_write(node) for node in ast.walk(tree))
        return Snippet(sum(not isinstance(statement, Function) for statement in useful), writes)


def may_write(call: ast.Call, name: str = "") -> bool:
    """Judged by the callee's name. An unknown plain function could do anything, so it counts as a write."""
    if name or isinstance(call.func, ast.Attribute):
        return _WRITING_CALL.search(name or getattr(call.func, "attr", "")) is not None
    return getattr(call.func, "id", None) not in _PURE_BUILTINS


def line_count(text: str) -> int:
    code = (line.partition("#")[0] for line in text.splitlines())
    return sum(bool(part.strip()) for line in code for part in line.split(";"))


def _assembly(text: str) -> Snippet:
    code = without_comments(text)
    return Snippet(code.count(";"), _WRITING_INSTRUCTION.search(code) is not None)


def _parsed(text: str) -> ast.Module | None:
    code = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))
    try:
        return parse(textwrap.dedent(code).strip(), and_compile=False)
    except Unparsable:
        return None


def _truth(test: ast.AST) -> bool | None:
    return bool(test.value) if isinstance(test, ast.Constant) else None
