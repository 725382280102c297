"""What the rules work on: an entry's syntax trees, what their names refer to, and which parts can run."""

import ast
import dataclasses
import functools
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from harness.core import limits
from harness.core.entry import Entry
from harness.core.problem import Problem
from harness.core.text import printable
from harness.core.verdict import Finding
from harness.lint.modules import module_name
from harness.lint.parsing import children, parse_all, reachable, strings_in
from harness.lint.reach import Reach
from harness.lint.scopes import Binding, Scopes
from harness.lint.values import Values, within

_Node = TypeVar("_Node", bound=ast.AST)
_RUNS_TEXT = ("builtins.exec", "builtins.eval")
_OPENS_NAMESPACE = ("builtins.globals", "builtins.locals", "builtins.vars")
IMPORTERS = ("importlib.import_module", "builtins.__import__")
_RUNS_FILES = ("importlib.util.spec_from_file_location", "importlib.machinery", "runpy", "pkgutil")
_LONGEST_PATH = 300


class Program:
    def __init__(self, entry: Entry, entry_names: list[str]) -> None:
        """`entry_names` are the names that the worker tries as the entry point. Raises Unparsable."""
        trees = parse_all(entry.files)
        self.other_texts = {file: text for file, text in entry.files.items() if file not in trees}
        """The entry's files that are not Python."""
        self._by_base_name: defaultdict[str, list[str]] = defaultdict(list)
        for file in self.other_texts:
            self._by_base_name[posixpath.basename(file)].append(file)
        self.path_parts = functools.cache(self._path_parts)
        self._path_nodes_left = limits.SOURCE_NODES
        self.scopes = Scopes({entry.main_file: trees[entry.main_file], **trees}, entry.main_file)
        self._by_kind: defaultdict[type[ast.AST], list[Any]] = defaultdict(list)
        for node in self.scopes.nodes:
            self._by_kind[type(node)].append(node)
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
        """The nodes that run when the entry is judged, and the wider set of those that might."""
        computes_names = any(node in self.reached and self._computes_names(node, n) for node, n in self.uses)
        if reach.met_doubt or computes_names:
            wider = Reach(self.scopes, self.values, doubtful=True)
            self.maybe_reached = wider.follow(self.entry_points, everything=computes_names).nodes

    @classmethod
    def of(cls, entry: Entry, problem: Problem) -> "Program":
        return cls(entry, [point.name for point in entry.entry_points(problem)])

    def file_of(self, node: ast.AST) -> str:
        return self.scopes.scope[node].file

    def files_named(self, nodes: Iterable[ast.AST]) -> list[str]:
        """Those of `other_texts` whose name ends a string among the nodes, as in `HERE / "norm.cu"`."""
        constants = [node for node in nodes if isinstance(node, ast.Constant)]
        strings = strings_in(sorted(constants, key=lambda node: (node.lineno, node.col_offset)))
        endings = dict.fromkeys(posixpath.basename(text[-_LONGEST_PATH:]) for text in strings)
        return list(dict.fromkeys(file for ending in endings for file in self._files_called(ending)))

    def _path_parts(self, path: ast.expr) -> list[ast.AST]:
        """The nodes that a path is computed from. All paths share a budget, since one can be huge."""
        parts = list(self.dependencies([path])) if self.other_texts and self._path_nodes_left > 0 else []
        self._path_nodes_left -= len(parts)
        return parts

    def _files_called(self, name: str) -> list[str]:
        if name.startswith("*."):
            return [file for file in self.other_texts if file.endswith(name[1:])]
        return self._by_base_name[name]

    def nodes(self, kind: type[_Node]) -> list[_Node]:
        return self._by_kind[kind]

    def error(self, rule: str, node: ast.AST, message: str, remedy: str) -> Finding:
        """An error if the node surely runs on import or from the entry point, and otherwise a warning."""
        if node in self.reached:
            return dataclasses.replace(self.warning(rule, node, message, remedy), severity="error")
        return self.warning(rule, node, f"{message} This code may never run when it is judged.", remedy)

    def warning(self, rule: str, node: ast.AST, message: str, remedy: str) -> Finding:
        line = getattr(node, "lineno", None)
        return Finding(rule, "warning", printable(message), line, remedy, self.file_of(node))

    def dependencies(self, nodes: Iterable[ast.AST], seen: set[ast.AST] | None = None) -> Iterator[ast.AST]:
        """Yields the nodes, their parts, and all that they are computed from. Skips, and extends, `seen`."""
        return reachable(nodes, self._computed_from, seen)

    def _computed_from(self, node: ast.AST) -> Iterator[ast.AST]:
        if isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and self.values.module(node.value)):
            for binding in self._definitions(self._bindings(node)):
                if isinstance(binding.value, ast.AST):
                    yield binding.value
                elif isinstance(step := self.scopes.parent[binding.statement], ast.AugAssign):
                    yield step
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            yield from children(node)

    def _bindings(self, node: ast.Name | ast.Attribute) -> list[Binding]:
        if isinstance(node, ast.Name):
            return self.scopes.bindings(node) or []
        module = self.values.module(node.value)
        variable = module.variables.get(node.attr) if module else None
        return (variable and variable.reaching()) or []

    def _definitions(self, bindings: list[Binding]) -> list[Binding]:
        """The bindings, with each import from another of the entry's files replaced by what it imports."""
        return [it for it in self.scopes.through_imports(bindings) if not self.scopes.origin(it)]

    def _entry_points(self, entry_names: list[str]) -> list[Binding]:
        """In the order in which the worker looks for them."""
        found: list[Binding] = []
        for name in entry_names:
            if (variable := self.scopes.main.variables.get(name)) and variable.every_binding:
                found += (bindings := self._definitions(variable.final()))
                if any(binding.always and isinstance(binding.value, ast.stmt) for binding in bindings):
                    break
        return found

    def _computes_names(self, node: ast.AST, name: str) -> bool:
        """Whether this use could reach any of the entry's code by a name that is computed at run time."""
        if name in _OPENS_NAMESPACE and (call := self.scopes.call_of(node)):
            parent = self.scopes.parent[call]
            is_named = isinstance(parent, ast.Subscript) and self.values.text(parent.slice)
            return not call.args and not is_named
        if name in _RUNS_TEXT or name == module_name(self.file_of(node)):
            return True
        if name in self.scopes.modules:
            # If the module is passed around, or its __dict__ is read, anything in it may be used.
            if isinstance(user := self.scopes.parent[node], ast.Attribute):
                return user.attr.startswith("__") and user.attr not in ("__file__", "__name__")
            return not (isinstance(user, ast.Assign) and all(isinstance(it, ast.Name) for it in user.targets))
        if len(self.scopes.files) == 1:
            return False
        if name in IMPORTERS:
            return not ((call := self.scopes.call_of(node)) and self.values.name(call))
        return within(name, *_RUNS_FILES)


def argument(call: ast.Call, position: int, keyword: str) -> ast.expr | None:
    if position < len(call.args):
        return call.args[position]
    return next((given.value for given in call.keywords if given.arg == keyword), None)
