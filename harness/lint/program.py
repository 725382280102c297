"""An entry's syntax tree with its names resolved: all that a rule looks at."""

import ast
import functools
from collections.abc import Iterable, Iterator
from typing import TypeVar

from harness.lint.parsing import children
from harness.lint.reach import Reach
from harness.lint.scopes import Binding, Scopes
from harness.lint.values import MODULE, Values
from harness.schema.result import Finding
from harness.schema.text import printable

_Node = TypeVar("_Node", bound=ast.AST)
_RUNS_TEXT = ("builtins.exec", "builtins.eval")
_OPENS_NAMESPACE = ("builtins.globals", "builtins.locals", "builtins.vars")


class Program:
    def __init__(self, tree: ast.Module, entry_names: list[str]) -> None:
        self.tree = tree
        self.scopes = Scopes(tree)
        self.values = Values(self.scopes)
        self.uses = [
            (node, name)
            for node in self.scopes.nodes
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
            and (isinstance(node, ast.Call) or isinstance(node.ctx, ast.Load))
            and (name := self.values.name(node))
        ]
        """Each expression that reads an imported or builtin name, with that name in full."""
        self.calls = [(call, name) for node, name in self.uses if (call := self.scopes.call_of(node))]
        self.entry_points = self._entry_points(entry_names)
        reach = Reach(self.scopes, self.values, doubtful=False).follow(self.entry_points)
        self.reached = self.maybe_reached = reach.nodes
        computes_names = any(node in self.reached and self._computes_names(node, n) for node, n in self.uses)
        if reach.met_doubt or computes_names:
            wider = Reach(self.scopes, self.values, doubtful=True)
            self.maybe_reached = wider.follow(self.entry_points, everything=computes_names).nodes

    def nodes(self, kind: type[_Node]) -> list[_Node]:
        return self._by_kind.get(kind, [])  # type: ignore[return-value]

    def error(self, rule: str, node: ast.AST, message: str, remedy: str) -> Finding:
        """An error if the node surely runs on import or from the entry point, and otherwise a warning."""
        if node in self.reached:
            return Finding(rule, "error", printable(message), getattr(node, "lineno", None), remedy)
        return self.warning(rule, node, f"{message} This code may never run when it is judged.", remedy)

    def warning(self, rule: str, node: ast.AST, message: str, remedy: str) -> Finding:
        return Finding(rule, "warning", printable(message), getattr(node, "lineno", None), remedy)

    def behind(self, expressions: Iterable[ast.AST], seen: set[ast.AST]) -> Iterator[ast.AST]:
        """Yields the expressions' nodes and all that they are computed from. Skips, and extends, `seen`."""
        pending = list(expressions)
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            yield node
            if isinstance(node, ast.Name):
                for binding in self.scopes.bindings(node) or ():
                    if isinstance(binding.value, ast.AST):
                        pending.append(binding.value)
                    elif isinstance(step := self.scopes.parent[binding.statement], ast.AugAssign):
                        pending.append(step)
            elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
                pending += children(node)

    @functools.cached_property
    def _by_kind(self) -> dict[type[ast.AST], list[ast.AST]]:
        kinds: dict[type[ast.AST], list[ast.AST]] = {}
        for node in self.scopes.nodes:
            kinds.setdefault(type(node), []).append(node)
        return kinds

    def _entry_points(self, entry_names: list[str]) -> list[Binding]:
        """In the order in which the worker looks for them."""
        found: list[Binding] = []
        for name in entry_names:
            if (variable := self.scopes.module.variables.get(name)) and variable.every_binding:
                bindings = variable.reaching() or variable.every_binding
                found += bindings
                if any(binding.always and isinstance(binding.value, ast.stmt) for binding in bindings):
                    break
        return found

    def _computes_names(self, node: ast.AST, name: str) -> bool:
        if name in _OPENS_NAMESPACE and (call := self.scopes.call_of(node)):
            parent = self.scopes.parent[call]
            is_named = isinstance(parent, ast.Subscript) and self.values.text(parent.slice)
            return not call.args and not is_named
        return name in _RUNS_TEXT or name == MODULE


def argument(call: ast.Call, position: int, keyword: str) -> ast.expr | None:
    if position < len(call.args):
        return call.args[position]
    return next((given.value for given in call.keywords if given.arg == keyword), None)


def shown(name: str) -> str:
    return name.removeprefix("builtins.")
