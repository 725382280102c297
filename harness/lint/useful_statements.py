"""Finding the statements of a kernel that affect what it stores or returns."""

import ast
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from harness.lint.parsing import Function, reachable

_Jump = ast.Break | ast.Continue
_Names = ChainMap[str, object]


@dataclass(frozen=True)
class Knowledge:
    """What is known of the code: whether a node can run, a test is constant, or a call has side effects."""

    runs: Callable[[ast.AST], bool]
    truth: Callable[[ast.AST], bool | None]
    has_effect: Callable[[ast.Call], bool]


class _Dependencies:
    """Each statement points to the assignments that it can read, and to the branch or loop around it."""

    def __init__(self, known: Knowledge) -> None:
        self._known = known
        self.needs: dict[object, list[object]] = {}
        self.effects: list[object] = []

    def block(self, statements: Iterable[ast.stmt], names: _Names, around: object) -> None:
        for statement in filter(self._known.runs, statements):
            if isinstance(statement, ast.If):
                self._branches(statement, names, around)
            elif isinstance(statement, ast.For | ast.While):
                self._loop(statement, names, around)
            elif isinstance(statement, ast.With):
                self._note(statement, statement.items, names, around)
                self.block(statement.body, names, statement)
            elif not isinstance(statement, ast.Pass | ast.Assert | ast.Delete | Function):
                self._note(statement, [statement], names, around)
                if isinstance(statement, ast.Return | _Jump):
                    self.effects.append(statement)
                    return

    def _note(self, statement: ast.stmt, parts: Iterable[ast.AST], names: _Names, around: object) -> None:
        nodes = [node for part in parts for node in ast.walk(part)]
        mentioned = [node for node in nodes if isinstance(node, ast.Name)]
        updates = isinstance(statement, ast.AugAssign)
        read = [names.get(name.id) for name in mentioned if updates or isinstance(name.ctx, ast.Load)]
        self.needs[statement] = [around, *read]
        names.update({name.id: statement for name in mentioned if isinstance(name.ctx, ast.Store)})
        for node in nodes:
            stores = isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store)
            if stores or (isinstance(node, ast.Call) and self._known.has_effect(node)):
                self.effects.append(statement)

    def _branches(self, statement: ast.If, names: _Names, around: object) -> None:
        outcomes: list[_Names] = []
        rest: list[ast.stmt] = [statement]
        while len(rest) == 1 and isinstance(branch := rest[0], ast.If):
            if (truth := self._known.truth(branch.test)) is not None:
                rest = branch.body if truth else branch.orelse
                continue
            self._note(branch, [branch.test], names, around)
            around = branch
            outcomes.append(names.new_child())
            self.block(branch.body, outcomes[-1], around)
            rest = branch.orelse
        outcomes.append(names.new_child())
        self.block(rest, outcomes[-1], around)
        assigned: dict[str, list[object]] = {}
        for outcome in outcomes:
            for name, source in outcome.maps[0].items():
                assigned.setdefault(name, []).append(source)
        for name, sources in assigned.items():
            names[name] = self._either(
                sources if len(sources) == len(outcomes) else [*sources, names.get(name)]
            )

    def _loop(self, loop: ast.For | ast.While, names: _Names, around: object) -> None:
        stored = (n.id for n in ast.walk(loop) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        carried = {name: self._either([names.get(name)]) for name in stored}
        names.update(carried)
        self._note(
            loop, [loop.iter, loop.target] if isinstance(loop, ast.For) else [loop.test], names, around
        )
        self.block(loop.body, names, loop)
        for name, either in carried.items():
            self.needs[either].append(names[name])
        names.update(carried)
        self.block(loop.orelse, names, loop)

    def _either(self, sources: list[object]) -> object:
        self.needs[either := object()] = sources
        return either


def useful_statements(function: Function | ast.Module, known: Knowledge) -> set[ast.stmt]:
    """The statements that a store or a return depends on. A snippet returns its last statement's value."""
    graph = _Dependencies(known)
    graph.block(function.body, ChainMap(), None)
    effects = graph.effects + (function.body[-1:] if isinstance(function, ast.Module) else [])
    needed = reachable(effects, lambda item: graph.needs.get(item, ()))
    # `break` and `continue` are not counted apart from the branch that holds them.
    return {item for item in needed if isinstance(item, ast.stmt) and not isinstance(item, _Jump)}


def own_nodes(statement: ast.stmt) -> Iterator[ast.AST]:
    """The statement's own nodes, without those of the statements nested in it."""
    for part in ast.iter_child_nodes(statement):
        if not isinstance(part, ast.stmt):
            yield from ast.walk(part)
