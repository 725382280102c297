"""Which code can run when the entry is imported and its entry point is called."""

import ast
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from harness.lint.modules import module_name
from harness.lint.parsing import Function, children, reachable, targets_of
from harness.lint.scopes import Binding, Scope, Scopes, Variable
from harness.lint.values import Values, within

# These are inert, meaning that to call or decorate with one neither runs nor registers the entry's code.
_INERT = (
    *("helion", "triton", "functools", "dataclasses", "contextlib", "typing", "textwrap"),
    *("torch.compile", "torch.no_grad", "torch.inference_mode", "torch.jit.script"),
    *(f"builtins.{name}" for name in ("getattr", "staticmethod", "classmethod", "property")),
    *(f"builtins.{name}" for name in ("dict", "list", "tuple", "range", "zip")),
)
_IN_KERNELS = ("helion.language", "triton.language")
_CALLED_BY_LIBRARIES = ("forward", "backward", "setup_context", "run")
_SETTINGS = ("os.environ", "os.getenv", "sys.argv")
_MOST_TEST_NODES = 100
_MOST_CONSTANT_BRANCHES = 8
_Definition = Function | ast.ClassDef


class Reach:
    """Finds the code that runs. A definition, or an assignment without side effects, counts only if its
    name is read.

    With `doubtful`, code that only might run is included too: code behind a switch such as an environment
    variable, code that a decorator registers, and (with `everything`) code that a computed name could find.
    """

    def __init__(self, scopes: Scopes, values: Values, *, doubtful: bool) -> None:
        self._scopes, self._values, self._doubtful = scopes, values, doubtful
        self.nodes: set[ast.AST] = set()
        self.met_doubt = False
        self._pending: list[ast.AST] = []
        self._waiting: set[ast.AST] = set()
        self._wanted: set[ast.AST] = set()
        self._by_attribute: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self._attributes = set(_CALLED_BY_LIBRARIES)
        self._exhausted: set[Variable] = set()
        self._followed: set[Binding | Variable] = set()
        self._is_factory = functools.cache(self._has_inert_body)
        self._reads_setting = functools.cache(
            lambda code: any(within(values.name(it), *_SETTINGS) for it in _opening(code))
        )

    def follow(self, entry_points: list[Binding], *, everything: bool = False) -> "Reach":
        self._pending.append(self._scopes.main.node)
        self._import(module_name(self._scopes.main.file))
        self._follow_bindings(entry_points)
        if everything:
            self._pending += [module.node for module in self._scopes.files.values()]
            self._want(node for node in self._scopes.nodes if isinstance(node, ast.stmt))
        while self._pending:
            if (node := self._pending.pop()) not in self.nodes:
                self.nodes.add(node)
                self._visit(node)
        return self

    def _visit(self, node: ast.AST) -> None:
        parts: Iterable[ast.AST] = children(node)
        match node:
            case ast.Constant() | ast.arg():
                return
            case ast.Name():
                if isinstance(node.ctx, ast.Load) or isinstance(self._scopes.parent[node], ast.AugAssign):
                    self._read(node)
                return
            case ast.Attribute():
                self._read_attribute(node.attr, self._values.module(node.value))
            case ast.Subscript() if module := self._scopes.of_module(self._values.namespace(node.value)):
                self._read_attribute(self._values.text(node.slice), module)
            case ast.Import() | ast.ImportFrom():
                for name in self._scopes.imported[node]:
                    self._import(name)
            case ast.Call():
                self._import(self._values.name(node))
                self._read_by_text(node)
            case ast.If() | ast.While() | ast.IfExp():
                self._pending.append(node.test)
                for branch in self._branches(node):
                    self._run(branch if isinstance(branch, list) else [branch])
                return
            case ast.BoolOp():
                decisive = isinstance(node.op, ast.Or)
                stops = [i for i, part in enumerate(node.values) if self._values.truth(part) is decisive]
                parts = node.values[: stops[0] + 1] if stops else node.values
            case ast.For() if self._is_empty(node.iter):
                self._run([node.iter, *node.orelse])
                return
            case ast.AnnAssign():
                parts = [node.target, node.value] if node.value else []
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                parts = [node.args, *node.decorator_list]
        self._pending += [part for part in parts if not isinstance(part, ast.stmt)]
        if not isinstance(node, ast.expr):
            for block in ("body", "orelse", "finalbody"):
                self._run(getattr(node, block, ()))

    def _branches(self, node: ast.If | ast.While | ast.IfExp) -> list[list[ast.stmt] | ast.expr]:
        truth = self._values.truth(node.test)
        if truth is not None:
            return [node.body if truth else node.orelse]
        return [] if self._is_switch(node.test) and not self._allows_doubt() else [node.body, node.orelse]

    def _allows_doubt(self) -> bool:
        self.met_doubt = True
        return self._doubtful

    def _run(self, block: Iterable[ast.AST]) -> None:
        for statement in block:
            if statement in self._wanted or not self._can_wait(statement):
                self._pending.append(statement)
            else:
                self._waiting.add(statement)
            if self._leaves(statement):
                return

    def _leaves(self, statement: ast.AST) -> bool:
        """Whether the statements after this one in its block do not run."""
        for _ in range(_MOST_CONSTANT_BRANCHES):
            if not isinstance(statement, ast.If):
                break
            truth = self._values.truth(statement.test)
            if truth is None:
                leaves = isinstance(statement.body[-1], ast.Return) and self._is_switch(statement.test)
                return leaves and not self._allows_doubt()
            if not (taken := statement.body if truth else statement.orelse):
                return False
            statement = taken[-1]
        return isinstance(statement, ast.Return | ast.Raise | ast.Break | ast.Continue)

    def _can_wait(self, statement: ast.AST) -> bool:
        """Whether the statement only binds a name, and so matters only once that name is read."""
        in_class = isinstance(self._scopes.scope[statement].node, ast.ClassDef)
        if isinstance(statement, _Definition):
            registered = not all(map(self._is_inert_decorator, statement.decorator_list))
            if statement.name.startswith("__") and statement.name.endswith("__"):
                return False
            if in_class or registered:
                self._by_attribute[statement.name].append(statement)
                if statement.name in self._attributes:
                    return False
            return not (registered and self._allows_doubt())
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value and not in_class:
            names = [part for target in targets_of(statement) for part in getattr(target, "elts", [target])]
            return all(isinstance(name, ast.Name) for name in names) and self._is_inert(statement.value)
        return False

    def _is_inert_decorator(self, decorator: ast.expr) -> bool:
        for _ in range(2):
            decorator = decorator.func if isinstance(decorator, ast.Call) else decorator
        name = self._values.name(decorator)
        return within(name, *_INERT) and not within(name, *_IN_KERNELS)

    def _is_inert(self, code: ast.AST, *, through_factories: bool = True) -> bool:
        for node in reachable([code], _evaluated_parts):
            if isinstance(node, ast.NamedExpr | ast.Global | ast.Nonlocal | ast.Yield | ast.Await):
                return False
            if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
                return False
            if isinstance(node, ast.Call) and not self._is_inert_decorator(node):
                is_view = isinstance(node.func, ast.Attribute) and node.func.attr in ("items", "values")
                callee = self._values.of(node.func) if through_factories else None
                if not is_view and not (isinstance(callee, Function) and self._is_factory(callee)):
                    return False
            # helion.kernel(f)(x) launches, while helion.kernel(config=c)(f) only wraps.
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Call) and node.func.args:
                return False
        return True

    def _has_inert_body(self, function: Function) -> bool:
        plain = all(within(self._values.name(it), "functools") for it in function.decorator_list)
        return plain and all(self._is_inert(it, through_factories=False) for it in function.body)

    def _is_empty(self, items: ast.expr) -> bool:
        match items:
            case ast.Call(function, [count]) if self._values.name(function).endswith("range"):
                return self._values.truth(count) is False
        return self._values.truth(items) is False

    def _is_switch(self, test: ast.AST) -> bool:
        """Whether the test reads the environment, the command line, or a parameter that defaults to False."""
        names = (node for node in _opening(test) if isinstance(node, ast.Name))
        bindings = (binding for name in names for binding in self._scopes.bindings(name) or ())
        return self._reads_setting(test) or any(map(self._sets_switch, bindings))

    def _sets_switch(self, binding: Binding) -> bool:
        if default := self._scopes.defaults.get(binding.statement):
            return self._values.of(default) is False
        return isinstance(binding.value, ast.expr) and self._reads_setting(binding.value)

    def _read(self, name: ast.Name) -> None:
        bindings = self._scopes.bindings(name)
        if bindings is None and (variable := self._scopes.variable(name)):
            self._read_variable(variable)
        self._follow_bindings(bindings or [])

    def _import(self, name: str) -> None:
        self._pending += [self._scopes.files[file].node for file in self._scopes.modules.run_by(name)]

    def _follow_bindings(self, bindings: list[Binding]) -> None:
        self._want(it.statement for it in self._scopes.through_imports(bindings, self._followed))

    def _read_variable(self, variable: Variable) -> None:
        if variable not in self._exhausted:
            self._exhausted.add(variable)
            self._follow_bindings(variable.every_binding)

    def _read_attribute(self, name: str | None, module: Scope | None) -> None:
        if name and module and (variable := module.variables.get(name)):
            self._read_variable(variable)
        if name and name not in self._attributes:
            self._attributes.add(name)
            self._want(self._by_attribute.pop(name, ()))

    def _read_by_text(self, call: ast.Call) -> None:
        match self._values.name(call.func), call.args:
            case "builtins.getattr", [owner, name, *_]:
                self._read_attribute(self._values.text(name), self._values.module(owner))
            case "helion.language.triton_kernel", [name, *_]:
                self._read_attribute(self._values.text(name), self._scopes.module_of(call))

    def _want(self, statements: Iterable[ast.AST]) -> None:
        for statement in statements:
            self._wanted.add(statement)
            if statement in self._waiting:
                self._waiting.remove(statement)
                self._pending.append(statement)


def _opening(test: ast.AST) -> Iterator[ast.AST]:
    """Only a condition's first nodes. Conditions nest, so reading each in full would take quadratic time."""
    return itertools.islice(ast.walk(test), _MOST_TEST_NODES)


def _evaluated_parts(node: ast.AST) -> Iterable[ast.AST]:
    """Defining a function does not run its body."""
    if isinstance(node, Function):
        return node.decorator_list
    return () if isinstance(node, ast.Lambda) else children(node)
