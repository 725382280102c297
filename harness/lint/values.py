"""What an expression stands for: an imported name however it is spelled, a definition or a constant."""

import ast
import builtins
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from harness.lint.folding import FUNCTIONS, Folder, NotConstant
from harness.lint.modules import OWN, module_name
from harness.lint.scopes import Binding, Scope, Scopes

UNKNOWN = object()
_MOST_STEPS = 50
_LONGEST_NAME = 200
_SYNONYMS = {
    "torch.functional.F": "torch.nn.functional",
    "torch.nn.functional.torch": "torch",
    "torch.torch": "torch",
    "os.sys": "sys",
    "os.path.os": "os",
    "posix": "os",
    "importlib.__import__": "builtins.__import__",
}
_UNREMARKABLE_MODULES = ("task", "utils", "typing", "math", "functools", "itertools", "collections")


@dataclass(frozen=True)
class Imported:
    name: str


@dataclass(frozen=True)
class _Namespace:
    """The `__dict__` of a module or class."""

    name: str


class Values:
    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._folder = Folder()
        self._known: dict[Hashable, Any] = {}
        self._steps = 0
        self._agreements = functools.cache(self._common_value)
        self._star = {
            file: library[:_LONGEST_NAME]
            for file, module in scopes.files.items()
            for library in module.library_stars
            if library not in _UNREMARKABLE_MODULES
        }

    def name(self, node: ast.AST) -> str:
        """The dotted name, such as `torch.nn.functional.conv1d` or `builtins.eval`, or else ""."""
        value = self.of(node)
        return value.name if isinstance(value, Imported) else ""

    def module(self, node: ast.AST) -> Scope | None:
        """The entry's own module that the expression stands for."""
        return self._scopes.of_module(self.name(node))

    def global_beside(self, node: ast.AST, name: str) -> Any:
        """The value of a global name in the file that holds the node."""
        module = self._scopes.module_of(node)
        bindings = (module.variables[name].reaching() or [])[:1] if name in module.variables else []
        return self._agreed(bindings)

    def namespace(self, node: ast.AST) -> str:
        """For a namespace such as `vars(torch)` or `torch.__dict__`, the name of its owner: `torch`."""
        value = self.of(node)
        return value.name if isinstance(value, _Namespace) else ""

    def text(self, node: ast.AST | None) -> str | None:
        """A constant string that is short enough to be a name or a path."""
        value = self.of(node) if node else None
        return value if isinstance(value, str) and len(value) <= _LONGEST_NAME else None

    def truth(self, node: ast.AST, levels: int = 3) -> bool | None:
        value = self.of(node)
        if _is_constant(value):
            return bool(value)
        if isinstance(node, ast.BoolOp) and levels:
            decisive = isinstance(node.op, ast.Or)
            if any(self.truth(part, levels - 1) is decisive for part in node.values):
                return decisive
        return None

    def of(self, node: ast.AST) -> Any:
        return node.value if isinstance(node, ast.Constant) else self._once(node, self._evaluate, node)

    def _once(self, key: Hashable, compute: Callable[[Any], Any], argument: Any) -> Any:
        if key not in self._known and self._steps < _MOST_STEPS:
            # Set before evaluating, so that a cycle of aliases or imports ends here instead of recursing.
            self._known[key] = UNKNOWN
            self._steps += 1
            try:
                self._known[key] = compute(argument)
            except (NotConstant, TypeError, ValueError, LookupError, OverflowError):
                pass
            finally:
                self._steps -= 1
        return self._known.get(key, UNKNOWN)

    def _evaluate(self, node: ast.AST) -> Any:
        match node:
            case ast.Name():
                return self._lookup(node)
            case ast.Attribute():
                return self._attribute(self.of(node.value), node.attr)
            case ast.Call():
                return self._call(node)
            case ast.Subscript():
                return self._item(self.of(node.value), node.slice)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Lambda():
                return node
            case ast.NamedExpr():
                return self.of(node.value)
            case ast.IfExp() if (taken := self.truth(node.test)) is not None:
                return self.of(node.body if taken else node.orelse)
        return self._fold(node)

    def _fold(self, node: ast.AST) -> Any:
        constant = self._constant
        match node:
            case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
                return self._folder.binary(operation, constant(left), constant(right))
            case ast.UnaryOp(ast.USub(), operand):
                return self._folder.binary(ast.Sub(), 0, constant(operand))
            case ast.UnaryOp(ast.Not(), operand) if (truth := self.truth(operand)) is not None:
                return not truth
            case ast.BoolOp(operation, parts):
                decides = (part for part in parts if bool(constant(part)) == isinstance(operation, ast.Or))
                return constant(next(decides, parts[-1]))
            case ast.Tuple(parts) | ast.List(parts):
                items = [constant(part) for part in parts]
                # Nesting is refused: tuples that share their parts can take exponential time to compare.
                if not any(isinstance(item, tuple | list) for item in items):
                    return tuple(items) if isinstance(node, ast.Tuple) else items
            case ast.Slice(lower, upper, step):
                return slice(*(part and constant(part) for part in (lower, upper, step)))
            case ast.JoinedStr(parts):
                return self._folder.method("", "join", [[constant(part) for part in parts]])
            case ast.FormattedValue(value, -1, None):
                return self._folder.method("{}", "format", [constant(value)])
        return UNKNOWN

    def _constant(self, node: ast.AST) -> Any:
        if not _is_constant(value := self.of(node)):
            raise NotConstant
        return value

    def _lookup(self, node: ast.Name) -> Any:
        if self._scopes.variable(node):
            return self._agreed(self._scopes.bindings(node))
        if node.id == "__name__":
            return module_name(self._scopes.scope[node].file).removeprefix(f"{OWN}.")
        if node.id == "__builtins__":
            return Imported("builtins")
        if node.id in vars(builtins):
            return Imported(f"builtins.{node.id}")
        star = self._star.get(self._scopes.scope[node].file)
        return _imported(f"{star}.{node.id}") if star else UNKNOWN

    def _agreed(self, bindings: list[Binding] | None) -> Any:
        """The value that all the bindings give, or UNKNOWN if they differ."""
        return self._agreements(tuple(bindings or ()))

    def _common_value(self, bindings: tuple[Binding, ...]) -> Any:
        found = []
        for binding in bindings:
            if binding.value is None:
                return UNKNOWN
            if isinstance(binding.value, str):
                module, _, member = binding.value.partition(":")
                found.append(self._member(module, member) if member else _imported(module))
            else:
                found.append(self.of(binding.value))
        # `try: import x` with `except ImportError: x = None` still counts as the import.
        if any(isinstance(value, Imported) for value in found):
            found = [value for value in found if value is not None]
        # A list is never a known value, because it can be changed after it is bound.
        if not found or isinstance(found[0], list) or any(value != found[0] for value in found[1:]):
            return UNKNOWN
        return found[0]

    def _attribute(self, owner: Any, attribute: str) -> Any:
        if not isinstance(owner, Imported):
            return UNKNOWN
        if attribute == "__dict__":
            return _Namespace(owner.name)
        return self._member(owner.name, attribute)

    def _member(self, owner: str, name: str) -> Any:
        module = self._scopes.of_module(owner)
        if not (module and name in module.variables):
            return _imported(f"{owner}.{name}")
        return self._once((owner, name), self._agreed, module.variables[name].reaching())

    def _named_module(self, name: str, node: ast.AST) -> Any:
        dotted = name.lstrip(".")
        file = self._scopes.scope[node].file
        return _imported(self._scopes.modules.resolve(dotted, file, len(name) - len(dotted)))

    def _item(self, container: Any, key: ast.AST) -> Any:
        if _is_constant(container):
            index = self.of(key)
            return self._folder.index(container, index) if isinstance(index, int | slice) else UNKNOWN
        if container is UNKNOWN or (name := self.text(key)) is None:
            return UNKNOWN
        if container == Imported("sys.modules"):
            return self._named_module(name, key)
        return (
            self._attribute(Imported(container.name), name) if isinstance(container, _Namespace) else UNKNOWN
        )

    def _call(self, node: ast.Call) -> Any:
        match self.name(node.func), node.args:
            case "builtins.getattr", [owner, attribute, *_] if name := self.text(attribute):
                return self._attribute(self.of(owner), name)
            case "builtins.vars", [owner]:
                return self._attribute(self.of(owner), "__dict__")
            case "builtins.globals", []:
                return _Namespace(module_name(self._scopes.scope[node].file))
            case "importlib.import_module", [module, *_] if name := self.text(module):
                return self._named_module(name, node)
            case "builtins.__import__", [module, *rest] if name := self.text(module):
                whole = len(rest) > 2 or any(keyword.arg == "fromlist" for keyword in node.keywords)
                return self._named_module(name if whole else name.partition(".")[0], node)
            case name, arguments if name in FUNCTIONS and not node.keywords:
                return self._folder.function(name, [self._constant(part) for part in arguments])
        if isinstance(node.func, ast.Attribute) and not node.keywords:
            receiver = self.of(node.func.value)
            if isinstance(receiver, str):
                return self._folder.method(receiver, node.func.attr, [self._constant(a) for a in node.args])
            if node.func.attr == "get" and node.args:
                return self._item(receiver, node.args[0])
        return UNKNOWN


def _imported(name: str) -> Any:
    if name == "typing.TYPE_CHECKING":
        return False
    return Imported(_SYNONYMS.get(name, name)) if len(name) <= _LONGEST_NAME else UNKNOWN


def _is_constant(value: Any) -> bool:
    return value is None or isinstance(value, str | bytes | int | float | tuple | list)


def within(name: str, *packages: str) -> bool:
    """Whether a dotted name is one of the packages, or lies in one."""
    return any(name == package or name.startswith(package + ".") for package in packages)
