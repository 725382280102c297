"""Python's scoping rules: which statements can have given a name its value."""

import ast
import bisect
import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from harness.core import limits
from harness.lint.modules import OWN, Modules, module_name
from harness.lint.parsing import Comprehension, Function, Unparsable, children, reachable

_Position = tuple[int, int]
# A name with more candidate bindings than this is treated as unknown, which keeps each lookup short.
_MOST_BINDINGS = 16
_LONGEST_MODULE = 200


@dataclass(frozen=True, eq=False)
class Binding:
    statement: ast.AST
    value: ast.AST | str | None
    """An expression, a definition, the dotted name of an import, or None if it cannot be known.

    A name that is imported from one of the entry's own modules is spelt "module:name".
    """
    position: _Position
    always: bool
    """True if no branch or loop of its scope encloses it, so that it replaces every earlier value."""


@dataclass(eq=False)
class Variable:
    bindings: list[Binding] = field(default_factory=list)
    from_elsewhere: list[Binding] = field(default_factory=list)
    """The bindings that other scopes make, through `global` or `nonlocal`."""
    in_script: list[Binding] = field(default_factory=list)
    """The bindings under `if __name__ == "__main__"`, which does not run when an entry is judged."""

    @property
    def every_binding(self) -> list[Binding]:
        return self.bindings + self.from_elsewhere

    def reaching(self, position: _Position | None = None, in_loop: bool = False) -> list[Binding] | None:
        """The bindings that a read at `position` (or the scope's end) can see, or None if too many."""
        end = len(self.bindings)
        if position:
            end = bisect.bisect_right(self.bindings, position, key=lambda binding: binding.position)
        start = max(end - 1, 0)
        while start and not self.bindings[start].always and end - start <= _MOST_BINDINGS:
            start -= 1
        end = len(self.bindings) if in_loop else end
        if end - start + len(self.from_elsewhere) > _MOST_BINDINGS:
            return None
        return self.bindings[start:end] + self.from_elsewhere or self.in_script[-1:]

    def final(self) -> list[Binding]:
        """The bindings that can be in force once the scope has run. If that is unknown, all of them."""
        return self.reaching() or self.every_binding


@dataclass(eq=False)
class Scope:
    node: ast.AST
    parent: "Scope | None"
    file: str
    variables: defaultdict[str, Variable] = field(default_factory=lambda: defaultdict(Variable))
    declared: dict[str, ast.Global | ast.Nonlocal] = field(default_factory=dict)
    library_stars: dict[str, None] = field(default_factory=dict)
    """For a module: the libraries of its `from library import *` statements, with the latest last."""


class Scopes:
    def __init__(self, trees: dict[str, ast.Module], main_file: str) -> None:
        self.modules = Modules(trees)
        self.files = {file: Scope(tree, None, file) for file, tree in trees.items()}
        self.main = self.files[main_file]
        self.nodes: list[ast.AST] = []
        """Every node, with parents before their children, and statements in the order of the text."""
        self.parent: dict[ast.AST, ast.AST] = {}
        self.scope: dict[ast.AST, Scope] = {}
        self.imported: defaultdict[ast.AST, list[str]] = defaultdict(list)
        """The entry's own modules that each import statement may run."""
        self.defaults: dict[ast.AST, ast.expr | None] = {}
        """The default of each parameter."""
        self._own_stars: list[tuple[Scope, ast.ImportFrom, str]] = []
        self._in_loop: set[ast.AST] = set()
        self._in_script: set[ast.AST] = set()
        self._paired: dict[ast.AST, tuple[ast.AST, ast.expr | None]] = {}
        for module in self.files.values():
            self._walk(module)
        self._sort_bindings()
        self._bind_outer_names()
        if self._own_stars:
            self._bind_own_stars()
            self._sort_bindings()

    def module_of(self, node: ast.AST) -> Scope:
        return self.files[self.scope[node].file]

    def of_module(self, name: str) -> Scope | None:
        """The scope of one of the entry's own modules."""
        return self.files.get(self.modules.files.get(name, ""))

    def through_imports(
        self, bindings: list[Binding], seen: set[Binding | Variable] | None = None
    ) -> list[Binding]:
        """The bindings in order, each followed by those that it imports from the entry's other modules."""

        def imported(item: Binding | Variable) -> Iterable[Binding | Variable]:
            return reversed(item.final()) if isinstance(item, Variable) else filter(None, [self.origin(item)])

        return [it for it in reachable(bindings[::-1], imported, seen) if isinstance(it, Binding)]

    def origin(self, binding: Binding) -> Variable | None:
        """The variable of another of the entry's modules that the binding imports."""
        module, _, name = binding.value.partition(":") if isinstance(binding.value, str) else ("", "", "")
        return scope.variables.get(name) if name and (scope := self.of_module(module)) else None

    def variable(self, name: ast.Name) -> Variable | None:
        owner = self._owner(name.id, self.scope[name])
        return owner.variables[name.id] if owner else None

    def bindings(self, name: ast.Name) -> list[Binding] | None:
        """The bindings that this read can see: empty for a builtin, and None if there are too many."""
        scope = self.scope[name]
        if (owner := self._owner(name.id, scope)) is None:
            return []
        variable = owner.variables[name.id]
        if owner is not scope:
            return variable.reaching()
        if name in self._in_script and variable.in_script:
            return variable.in_script[-1:]
        return variable.reaching((name.lineno, name.col_offset), name in self._in_loop)

    def function_of(self, node: ast.AST) -> Function | None:
        scope = self.scope[node]
        while scope.parent and not isinstance(scope.node, Function):
            scope = scope.parent
        return scope.node if isinstance(scope.node, Function) else None

    def call_of(self, node: ast.AST) -> ast.Call | None:
        """The call whose callee is this node, if there is one."""
        parent = self.parent[node]
        return parent if isinstance(parent, ast.Call) and parent.func is node else None

    def _owner(self, name: str, start: Scope) -> Scope | None:
        scope: Scope | None = start
        while scope:
            if isinstance(scope.declared.get(name), ast.Global) and scope.parent:
                scope = self.files[scope.file]
            elif name in scope.variables and (scope is start or not isinstance(scope.node, ast.ClassDef)):
                return scope
            else:
                scope = scope.parent
        return None

    def _walk(self, module: Scope) -> None:
        pending: list[tuple[ast.AST, Scope]] = [(module.node, module)]
        while pending:
            node, scope = pending.pop()
            self.nodes.append(node)
            self.scope[node] = scope
            self._bind_names_of(node, scope)
            if not (parts := list(children(node))):
                continue
            inner, inside = self._enter(node, scope, parts)
            if node in self._in_loop or isinstance(node, ast.For | ast.AsyncFor | ast.While):
                self._in_loop.update(parts)
            if node in self._in_script:
                self._in_script.update(parts)
            elif isinstance(node, ast.If) and _is_script_guard(node.test):
                self._in_script.update(node.body)
            for part in reversed(parts):
                self.parent[part] = node
                pending.append((part, inner if part in inside else scope))

    def _enter(self, node: ast.AST, scope: Scope, parts: list[ast.AST]) -> tuple[Scope, set[ast.AST]]:
        """The scope that the node opens, and those of its parts that lie in it."""
        if isinstance(node, Comprehension):
            return Scope(node, scope, scope.file), set(parts)
        if not isinstance(node, Function | ast.Lambda | ast.ClassDef):
            return scope, set()
        inner = Scope(node, scope, scope.file)
        if not isinstance(node, ast.ClassDef):
            given = node.args
            self.defaults |= zip(
                reversed(given.posonlyargs + given.args), reversed(given.defaults), strict=False
            )
            self.defaults |= zip(given.kwonlyargs, given.kw_defaults, strict=True)
            for parameter in (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg):
                if parameter:
                    inner.variables[parameter.arg].bindings.append(Binding(parameter, None, (0, 0), True))
        return inner, {node.body} if isinstance(node, ast.Lambda) else set(node.body)

    def _bind_names_of(self, node: ast.AST, scope: Scope) -> None:
        match node:
            case ast.Name(ctx=ast.Store()):
                statement, value = self._paired.get(node, (node, None))
                while isinstance(statement, ast.NamedExpr) and isinstance(scope.node, Comprehension):
                    scope = scope.parent or scope
                if not isinstance(statement, ast.AnnAssign) or statement.value:
                    self._bind(scope, node.id, statement, value)
            case ast.Name() | ast.Constant() | ast.Attribute() | ast.Call() | ast.BinOp():
                pass
            case ast.Assign():
                for target in node.targets:
                    self._pair(target, node, node.value)
            case ast.AnnAssign() | ast.NamedExpr():
                self._pair(node.target, node, node.value)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._bind(scope, node.name, node, node)
            case ast.Import():
                for alias in node.names:
                    root = alias.name.partition(".")[0]
                    self.imported[node].append(self.modules.resolve(alias.name, scope.file))
                    bound = self.modules.resolve(alias.name if alias.asname else root, scope.file)
                    self._bind(scope, alias.asname or root, node, bound)
            case ast.ImportFrom():
                self._bind_imports_from(node, scope)
            case ast.Global() | ast.Nonlocal() if scope.parent:
                scope.declared.update(dict.fromkeys(node.names, node))
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.MatchMapping(rest=str(name))
            ):
                binding = Binding(node, None, (node.lineno, node.col_offset), False)
                scope.variables[name].bindings.append(binding)

    def _bind_imports_from(self, node: ast.ImportFrom, scope: Scope) -> None:
        module = self.modules.resolve((node.module or "")[:_LONGEST_MODULE], scope.file, node.level)
        is_own, importer = module.startswith(OWN), self.files[scope.file]
        for alias in node.names:
            inner = f"{module}.{alias.name}"
            self.imported[node].append(inner)
            if alias.name != "*":
                # `from . import kernels` in a package's own __init__.py can only mean the file.
                is_member = is_own and module != module_name(scope.file)
                value = f"{module}:{alias.name}" if is_member else inner
                self._bind(scope, alias.asname or alias.name, node, value)
            elif is_own:
                self._own_stars.append((importer, node, module))
            else:
                importer.library_stars.pop(module, None)
                importer.library_stars[module] = None

    def _pair(self, target: ast.expr, statement: ast.AST, value: ast.expr | None) -> None:
        self._paired[target] = statement, value
        if isinstance(target, ast.Tuple | ast.List):
            values = value.elts if isinstance(value, ast.Tuple | ast.List) else []
            matched = len(values) == len(target.elts) and not any(isinstance(v, ast.Starred) for v in values)
            for index, part in enumerate(target.elts):
                self._pair(part, statement, values[index] if matched else None)

    def _bind(self, scope: Scope, name: str, statement: ast.AST, value: ast.AST | str | None) -> None:
        assert isinstance(statement, ast.stmt | ast.expr)
        always = isinstance(statement, ast.stmt) and self.parent[statement] is scope.node
        binding = Binding(statement, value, _end_of(statement), always)
        variable = scope.variables[name]
        in_script = statement in self._in_script and scope.parent is None
        (variable.in_script if in_script else variable.bindings).append(binding)

    def _sort_bindings(self) -> None:
        for scope in set(self.scope.values()):
            for variable in scope.variables.values():
                variable.bindings.sort(key=lambda binding: binding.position)

    def _bind_outer_names(self) -> None:
        moved = [
            (scope, name, scope.variables.pop(name))
            for scope in dict.fromkeys(self.scope.values())
            for name in scope.declared
            if name in scope.variables
        ]
        for scope, name, variable in moved:
            owner = self._owner(name, scope) or self.files[scope.file]
            owner.variables[name].from_elsewhere += variable.bindings

    def _bind_own_stars(self) -> None:
        """Handles `import *` from the entry's own files. `__all__` may omit a name, so none is certain."""
        count, own_names = 0, {scope: list(scope.variables) for scope in self.files.values()}
        takes_from: dict[Scope, dict[Scope, None]] = {scope: {} for scope in own_names}
        for importer, _, module in self._own_stars:
            takes_from[importer] |= dict.fromkeys(filter(None, [self.of_module(module)]))
        # A module passes on the names of every module that it star-imports, directly or not.
        sources = functools.cache(
            lambda it: list(reachable(filter(None, [self.of_module(it)]), takes_from.__getitem__))
        )
        for importer, statement, module in self._own_stars:
            for source in (it for it in sources(module) if it is not importer):
                importer.library_stars |= source.library_stars
                count += 1 + len(own_names[source]) + len(source.library_stars)
                if count > limits.SOURCE_NODES:
                    message = f"`import *` brings in more than the limit of {limits.SOURCE_NODES:,} names."
                    remedy = "Import by name."
                    raise Unparsable("too-complex", message, statement.lineno, remedy, importer.file)
                for name in own_names[source]:
                    if not name.startswith("_") or ("__all__" in source.variables and name != "__all__"):
                        value = f"{module_name(source.file)}:{name}"
                        importer.variables[name].bindings.append(
                            Binding(statement, value, _end_of(statement), False)
                        )


def _end_of(node: ast.stmt | ast.expr) -> _Position:
    return node.end_lineno or 0, node.end_col_offset or 0


def _is_script_guard(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return True
    return False
