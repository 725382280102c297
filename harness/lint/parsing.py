"""Parsing an entry and walking its trees. Code that would take Python's own compiler very long is refused."""

import ast
import dataclasses
import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, TypeVar

from harness.core import limits
from harness.core.verdict import Finding

Function = ast.FunctionDef | ast.AsyncFunctionDef
Reference = ast.Name | ast.Attribute
"""An expression that can name a function, such as `norm` or `kernels.norm`."""
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_OpensScope = Function | Comprehension | ast.ClassDef | ast.Lambda
# Threads parse one at a time: they share the warning filters, and Python 3.11's AST depth counter.
_COMPILER = threading.Lock()
_COMMENT_OR_STRING = re.compile(
    r"""#[^\n]*|(?P<formatted>\b(?i:rf|fr|f))?(?P<quote>'''|\"\"\"|'|")(?:\\.|(?!(?P=quote)).)*+(?P=quote)?""",
    re.DOTALL,
)
_EXITS = (ast.Return, ast.Break, ast.Continue)
# This many slow pairs of nodes, or enclosing scopes, count as one more node towards the size limit.
_PAIRS_PER_NODE = 200
_SCOPES_PER_NODE = 8
_Node = TypeVar("_Node")


class Unparsable(Exception):
    def __init__(
        self,
        rule: Literal["syntax", "too-complex"],
        message: str,
        line: int | None,
        remedy: str,
        file: str | None = None,
    ) -> None:
        super().__init__(message)
        self.finding = Finding(rule, "error", message, line, remedy, file)


def parse_all(files: Mapping[str, str]) -> dict[str, ast.Module]:
    """Parses the Python files. The size limit applies to all of them together."""
    trees, cost = {}, _CompileCost()
    for file, source in files.items():
        try:
            if file.endswith(".py"):
                trees[file] = parse(source, cost=cost)
        except Unparsable as error:
            error.finding = dataclasses.replace(error.finding, file=file)
            raise
    return trees


def parse(source: str, *, and_compile: bool = True, cost: "_CompileCost | None" = None) -> ast.Module:
    """Compiling finds errors that the parser accepts, such as `return` outside a function. Nothing is run."""
    _limit_formatted_fields(source)
    try:
        with _COMPILER, warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            _limit_tree(tree, cost or _CompileCost())
            if and_compile:
                compile(source, "submission.py", "exec", dont_inherit=True)
    except SyntaxError as error:
        message = f"Syntax error: {error.msg.rstrip('.')}."
        raise Unparsable("syntax", message, error.lineno or None, "Correct it.") from None
    except (RecursionError, MemoryError):
        raise _too_deep(None) from None
    except (ValueError, SystemError) as error:
        raise Unparsable("syntax", f"Python cannot compile the file: {error}.", None, "Correct it.") from None
    return tree


def children(node: ast.AST) -> Iterator[ast.AST]:
    """The child nodes, except markers such as Load and Add, whose one instance the whole tree shares."""
    return (child for child in ast.iter_child_nodes(node) if child._fields or isinstance(child, ast.stmt))


def reachable(
    starts: Iterable[_Node], successors: Callable[[_Node], Iterable[_Node]], seen: set[_Node] | None = None
) -> Iterator[_Node]:
    """Yields each node once, depth first. The nodes in `seen` are skipped, and the new ones added to it.

    It does not recurse, since an entry can nest deeply.
    """
    pending, seen = list(starts), set() if seen is None else seen
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += successors(node)


def targets_of(assignment: ast.Assign | ast.AnnAssign) -> list[ast.expr]:
    return assignment.targets if isinstance(assignment, ast.Assign) else [assignment.target]


def strings_in(nodes: Iterable[ast.AST]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _too_deep(line: int | None) -> Unparsable:
    message = f"The code is nested too deeply: the limit is {limits.SOURCE_DEPTH} levels."
    return Unparsable("too-complex", message, line, "Split the expression or the chain of branches.")


def _limit_formatted_fields(source: str) -> None:
    """Checked on the text, because parsing one f-string takes time quadratic in its number of fields."""
    if source.count("{") <= limits.FORMATTED_FIELDS:
        return
    for match in _COMMENT_OR_STRING.finditer(source):
        if match["formatted"] and match[0].replace("{{", "").count("{") > limits.FORMATTED_FIELDS:
            message = f"An f-string has more than the limit of {limits.FORMATTED_FIELDS} fields."
            raise Unparsable("too-complex", message, source.count("\n", 0, match.start()) + 1, "Split it.")


def _limit_tree(tree: ast.Module, cost: "_CompileCost") -> None:
    cost.begin_file()
    pending: list[tuple[ast.AST, int, int, int]] = [(tree, 0, 0, 1)]
    while pending:
        node, depth, scopes, copies = pending.pop()
        if depth > limits.SOURCE_DEPTH:
            raise _too_deep(getattr(node, "lineno", None))
        scopes += isinstance(node, _OpensScope)
        cost.size += copies * (1 + scopes // _SCOPES_PER_NODE + cost.pairs_added_by(node) / _PAIRS_PER_NODE)
        final: set[ast.AST] = set()
        ways_out = 1
        # The compiler copies a `finally` block for each way out of its `try`.
        if isinstance(node, ast.Try | ast.TryStar) and node.finalbody:
            final = set(node.finalbody)
            inside = [each for part in (*node.body, *node.handlers, *node.orelse) for each in ast.walk(part)]
            ways_out = 2 + sum(isinstance(each, _EXITS) for each in inside)
            cost.size += len(inside) // 4
        if cost.size > limits.SOURCE_NODES:
            message = f"The code is too large: the limit is {limits.SOURCE_NODES:,} syntax nodes."
            raise Unparsable("too-complex", message, None, "Compute large tables, or hold them in a string.")
        pending += [
            (child, depth + 1, scopes, copies * ways_out if child in final else copies)
            for child in children(node)
        ]


class _CompileCost:
    """An entry's size in nodes. Code that compiles in quadratic time is also charged for each pair in it."""

    def __init__(self) -> None:
        self.size = 0.0

    def begin_file(self) -> None:
        self._scopes = self._names = self._patterns = 0
        self._integers_by_hash: defaultdict[int, set[int]] = defaultdict(set)

    def pairs_added_by(self, node: ast.AST) -> int:
        if isinstance(node, ast.Constant):
            if isinstance(node.value, int) and node.value != hash(node.value):
                (colliding := self._integers_by_hash[hash(node.value)]).add(node.value)
                return 2 * len(colliding)
        elif isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)):
            self._names += 1
            return self._scopes
        elif isinstance(node, _OpensScope):
            self._scopes += 1
            return self._names + self._scopes
        elif isinstance(node, ast.MatchAs):
            self._patterns += 1
            return 20 * self._patterns
        return len(node.keywords) ** 2 if isinstance(node, ast.Call | ast.ClassDef) else 0
