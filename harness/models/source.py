"""Writing a live module or function down as Python source that stands alone, and that holds no tensor."""

import ast
import contextlib
import copy
import enum
import functools
import inspect
import linecache
import site
import symtable
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from harness.core.languages import LANGUAGES

ORIGINAL = "__harness_original__"
"""A wrapper that is put in the place of a function or a `forward` keeps the original in this attribute."""
# Their functions and classes are imported. Those of any other package are copied.
_LIBRARIES = sys.stdlib_module_names.union(*(it.packages for it in LANGUAGES.values()))
_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
# The names that a problem or an entry defines after this source.
_RESERVED = (
    "TARGET",
    "WORK",
    "_module",
    "_work",
    "_compiled",
    "reference",
    "baseline",
    "check",
    "flops",
    "bytes_read",
    "bytes_written",
    "bytes_moved",
    "custom_kernel",
)
# Mentioned once code is imported instead of copied, since that code may read any of a module's settings.
_ANY_SETTING = "*"
_BOOKKEEPING = vars(torch.nn.Module()).keys() - {"training"}
_BUILD = '''def _module(kind, attributes, state, children):
    """A module as its __init__ left it. Each call supplies the parameters and buffers."""
    module = kind.__new__(kind)
    torch.nn.Module.__init__(module)
    vars(module).update(attributes)
    module._parameters.update(dict.fromkeys(state))
    module._modules.update(children)
    return module'''


class Unwritable(Exception):
    """Why a module or function cannot become a problem, as a clause that starts with "it" or "its"."""


def original(value: Any) -> Any:
    """Sees through our own wrappers, and the module in which Hugging Face's `kernels` wraps a function."""
    if isinstance(value, torch.nn.Module) and type(value).forward.__module__.startswith("kernels."):
        return inspect.getclosurevars(type(value).forward).nonlocals.get("func", value)
    return (
        original(vars(value)[ORIGINAL])
        if isinstance(value, types.FunctionType | types.MethodType) and ORIGINAL in vars(value)
        else value
    )


@contextlib.contextmanager
def replaced_in(scope: dict[str, Any], name: str, wrapper: Any) -> Iterator[None]:
    """`scope` is a Python module's, or a torch module's, which usually has its `forward` from its class."""
    before = {name: scope[name]} if name in scope else {}
    scope[name] = wrapper
    try:
        yield
    finally:
        if not before:
            del scope[name]
        scope |= before


def literal(value: Any, where: str, other: Callable[[Any, str], str] | None = None) -> str:
    """The value as an expression. `other` writes whatever is not plain data."""
    kind = type(value := original(value))
    if value is None or kind in (bool, int, str, bytes, torch.dtype, torch.Size):
        return repr(value)
    if kind is torch.device:
        return f"torch.device({value.type!r})"
    if kind is float:
        return repr(value) if value - value == 0 else f"float('{value}')"
    if kind in (tuple, list):
        items = "".join(f"{literal(it, where, other)}, " for it in value)
        return f"({items})" if kind is tuple else f"[{items}]"
    if kind is dict:
        pairs = (f"{literal(key, where, other)}: {literal(it, where, other)}" for key, it in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, torch.Tensor):
        raise Unwritable(f"{where} holds a tensor that is not an argument, a parameter or a buffer")
    if other is None or isinstance(value, torch.nn.Module):
        raise Unwritable(f"{where} is a {kind.__name__}, which cannot be written down")
    return other(value, where)


def source_of(target: Any) -> str:
    """Source that defines `TARGET`, with only the methods and attributes that its code mentions."""
    target = original(target)
    mentioned = {"forward", "__call__", "__iter__", "__len__", "__getitem__"}
    while True:
        count, writer = len(mentioned), _Writer(mentioned)
        is_module = isinstance(target, torch.nn.Module)
        made = writer.module(target, "") if is_module else writer.expression(target, "it")
        if len(mentioned) == count:
            parts = ["\n".join(sorted(writer.imports)), *writer.definitions, *[_BUILD] * is_module]
            return "\n\n\n".join([*parts, f"TARGET = {made}\n"])


class _Writer:
    def __init__(self, mentioned: set[str]) -> None:
        self.imports, self._mentioned = {"import torch"}, mentioned
        self.definitions: list[str] = []
        self._names: dict[str, Any] = {"torch": torch} | dict.fromkeys(_RESERVED, object())

    def module(self, module: torch.nn.Module, path: str, indent: str = "    ") -> str:
        kind, attributes = self._class(type(module)), self._attributes(module, f"its attribute {path}")
        children = ""
        for name, child in module._modules.items():
            made = None if child is None else self.module(child, f"{path}{name}.", f"{indent}    ")
            children += f"\n{indent}{name!r}: {made},"
        return f"_module({kind}, {attributes}, {[*module._parameters, *module._buffers]}, {{{children}}})"

    def _attributes(self, owner: Any, where: str) -> str:
        is_module = isinstance(owner, torch.nn.Module)
        # A module's properties are copied as code. A configuration's are read as values.
        names = (
            vars(owner).keys() - _BOOKKEEPING if is_module else (it for it in dir(owner) if it[:2] != "__")
        )
        read = self._mentioned.intersection(names)
        if is_module and _ANY_SETTING in self._mentioned:
            read |= {it for it in names if isinstance(vars(owner)[it], int | float | str) and it[0] != "_"}
        values = {it: getattr(owner, it) for it in sorted(read)}
        forward = original(values.pop("forward", None))
        if is_module and forward and getattr(forward, "__func__", None) is not type(owner).forward:
            raise Unwritable(f"{where}forward has been replaced on the instance")
        pairs = (f"{name!r}: {literal(it, where + name, self.expression)}" for name, it in values.items())
        return "{" + ", ".join(pairs) + "}"

    def expression(self, value: Any, where: str) -> str:
        """For a function, a class, a Python module, or an object that only holds settings."""
        value = original(value)
        name, home = getattr(value, "__name__", ""), getattr(value, "__module__", None) or ""
        if isinstance(value, types.ModuleType) and _is_installed(value):
            self.imports.add(f"import {name}")
            return name
        if isinstance(value, enum.Enum):
            return f"{self.expression(type(value), where)}.{value.name}"
        if inspect.ismethod(value) and isinstance(value.__self__, type):
            return f"{self.expression(value.__self__, where)}.{name}"
        if isinstance(value, functools.partial):
            self.imports.add("import functools")
            args, kwargs = (literal(it, where, self.expression) for it in (value.args, value.keywords))
            return f"functools.partial({self.expression(value.func, where)}, *{args}, **{kwargs})"
        if isinstance(value, type) and issubclass(value, torch.nn.Module):
            return self._class(value)
        if (defined := _defined(value)) and not _is_library(defined):
            return self._copy(value, defined)
        for place in ("torch.nn.functional", home):
            if original(getattr(sys.modules.get(place), name, None)) is value:
                self.imports.add(f"import {place}")
                return f"{place}.{name}"
        is_settings = isinstance(value, types.ModuleType | types.SimpleNamespace) or not _is_library(
            type(value)
        )
        if callable(value) or not is_settings:
            raise Unwritable(f"{where} is a {type(value).__name__}, which cannot be written down")
        self.imports.add("import types")
        return f"types.SimpleNamespace(**{self._attributes(value, f'{where}.')})"

    def _named(self, name: str, value: Any) -> tuple[str, bool]:
        """A name that nothing else has, and whether it is new."""
        while self._names.get(name, value) is not value:
            name += "_"
        is_new, self._names[name] = name not in self._names, value
        return name, is_new

    def _class(self, kind: type) -> str:
        methods = [
            (it, method)
            for name, it in vars(kind).items()
            if name in self._mentioned and name != "__init__" and (method := _defined(it))
        ]
        bases = [self._class(it) for it in kind.__bases__ if it not in (object, torch.nn.Module)]
        if _is_library(kind):
            for _, method in methods:
                self._mention(_node_of(method))
            if getattr(torch.nn, kind.__name__, None) is kind:
                return f"torch.nn.{kind.__name__}"
            self.imports.add(f"import {kind.__module__}")
            return f"{kind.__module__}.{kind.__qualname__}"
        name, is_new = self._named(kind.__name__, kind)
        if is_new:
            node: Any = ast.parse(f"class {name}({', '.join([*bases, 'torch.nn.Module'])}): pass").body[0]
            if not issubclass(kind, torch.nn.Module):
                node.bases.pop()
            constants = [
                ast.parse(f"{key} = {literal(it, f'its attribute {key}', self.expression)}").body[0]
                for key, it in vars(kind).items()
                if key in self._mentioned and not key.startswith("__") and not _defined(it)
            ]
            node.body = [*constants, *(self._resolved(*it) for it in methods)] or node.body
            self.definitions.append(ast.unparse(node))
        return name

    def _copy(self, value: Any, defined: Any) -> str:
        name, is_new = self._named(defined.__name__.replace("<lambda>", "function"), value)
        if is_new:
            node = self._resolved(value, defined)
            node.name = name
            self.definitions.append(f"{name} = " * isinstance(node, ast.Lambda) + ast.unparse(node))
        return name

    def _resolved(self, value: Any, defined: Any) -> Any:
        """The definition's syntax tree. Whatever it uses is written first."""
        node, scope = copy.deepcopy(_node_of(defined)), dict(vars(sys.modules[defined.__module__]))
        for it in vars(defined).values() if isinstance(defined, type) else [defined]:
            if inspect.isfunction(function := _defined(it)):
                cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
                scope |= function.__globals__ | {name: cell.cell_contents for name, cell in cells}
        if value is defined and isinstance(node, ast.FunctionDef):
            # These decorators returned the function as it was, and the annotations would only need imports.
            node.decorator_list, node.returns = [], None
            for argument in (it for it in ast.walk(node) if isinstance(it, ast.arg)):
                argument.annotation = None
        elif isinstance(node, ast.FunctionDef) and not node.decorator_list:
            raise Unwritable(f"its function {node.name} is wrapped, but not by a decorator")
        return self._with_globals(node, scope)

    def _with_globals(self, node: Any, scope: dict[str, Any]) -> Any:
        self._mention(node)
        used = _globals_in(symtable.symtable(ast.unparse(node), "", "exec")) & scope.keys() - {"__class__"}
        renamed = {name: self._global(name, scope) for name in sorted(used) if name != "__name__"}
        for it in (it for it in ast.walk(node) if isinstance(it, ast.Name)):
            it.id = renamed.get(it.id, it.id)
        return node

    def _global(self, name: str, scope: dict[str, Any]) -> str:
        value = original(scope[name])
        if (defined := _defined(value)) and not _is_library(defined):
            return self.expression(value, f"its global {name}")
        ours, is_new = self._named(name, value)
        if not is_new:
            return ours
        if isinstance(value, types.ModuleType) and _is_installed(value):
            self.imports.add(f"import {value.__name__}" + f" as {ours}" * (ours != value.__name__))
            return ours
        is_data = isinstance(value, torch.Tensor | torch.nn.Module) or _is_plain(value)
        home = sys.modules.get(scope["__name__"])
        if not is_data and (assigned := _assignment(name, scope)):
            # Such as a loaded extension, which only running its statement again can make.
            made = ast.unparse(self._with_globals(assigned, scope))
            self.definitions.append(f"{ours} = {made}  # As its file first assigns it.")
        elif not (is_data or defined) and home and _is_installed(home) and vars(home).get(name) is value:
            self.imports.add(f"from {home.__name__} import {name} as {ours}")
            self._mentioned.add(_ANY_SETTING)
        else:
            self.definitions.append(f"{ours} = {literal(value, f'its global {name}', self.expression)}")
        return ours

    def _mention(self, node: ast.AST) -> None:
        for it in ast.walk(node):
            if isinstance(it, ast.Attribute):
                self._mentioned.add(it.attr)
            elif isinstance(it, ast.Call) and getattr(it.func, "id", "") in ("getattr", "hasattr"):
                self._mentioned.update(str(it.value) for it in it.args[1:2] if isinstance(it, ast.Constant))


def _defined(value: Any) -> Any:
    """The class or function under any decorators, including Triton's and Helion's. None if there is none."""
    if isinstance(value, type | torch.nn.Module | types.ModuleType | types.MethodType):
        return value if isinstance(value, type) else None
    for name in ("__wrapped__", "fn", "fget", "_init_fn"):
        if callable(inner := getattr(value, name, None)):
            return _defined(inner)
    return value if inspect.isfunction(value) else None


def _is_plain(value: Any) -> bool:
    try:
        return bool(literal(value, ""))
    except Unwritable:
        return False


def _is_library(defined: Any) -> bool:
    return defined.__module__.partition(".")[0] in _LIBRARIES


def _is_installed(module: types.ModuleType) -> bool:
    folders = (*site.getsitepackages(), site.getusersitepackages())
    is_library = module.__name__.partition(".")[0] in _LIBRARIES
    return is_library or (getattr(module, "__file__", None) or "").startswith(folders)


def _globals_in(table: symtable.SymbolTable) -> set[str]:
    own = {it.get_name() for it in table.get_symbols() if it.is_referenced() and it.is_global()}
    return own.union(*map(_globals_in, table.get_children()))


@functools.lru_cache(64)
def _parsed(text: str) -> list[Any]:
    """The file's tree, and then each function and class in it."""
    kinds = (ast.Module, ast.ClassDef, *_FUNCTIONS)
    return [it for it in ast.walk(ast.parse(text)) if isinstance(it, kinds)]


def _nodes_in(file: str | None) -> list[Any]:
    return _parsed("".join(linecache.getlines(file or "")))


def _assignment(name: str, scope: dict[str, Any]) -> ast.expr | None:
    statements = (it for it in _nodes_in(scope.get("__file__"))[0].body if isinstance(it, ast.Assign))
    values = [it.value for it in statements if ast.unparse(it.targets[0]) == name]
    return copy.deepcopy(values[0]) if len(values) == 1 else None


def _node_of(defined: Any) -> Any:
    found: list[Any]
    if isinstance(defined, type):
        methods = [it.__code__ for it in map(_defined, vars(defined).values()) if inspect.isfunction(it)]
        lines = [it.co_firstlineno for it in methods if it.co_qualname.startswith(defined.__qualname__)]
        found = [
            it
            for it in _nodes_in(getattr(sys.modules[defined.__module__], "__file__", None))
            if isinstance(it, ast.ClassDef) and it.name == defined.__name__
            if all(it.lineno <= line <= (it.end_lineno or 0) for line in lines)
        ]
    else:
        code = defined.__code__
        # Several lambdas may share a line, so each is known by where its body ends.
        ends = {(line, column) for _, line, _, column in code.co_positions()}
        found = [
            it
            for it in _nodes_in(code.co_filename)
            if isinstance(it, _FUNCTIONS) and getattr(it, "name", "<lambda>") == code.co_name
            if [*getattr(it, "decorator_list", ()), it][0].lineno == code.co_firstlineno
            if isinstance(it, ast.FunctionDef) or (it.body.end_lineno, it.body.end_col_offset) in ends
        ]
    if not found:
        raise Unwritable(f"it uses {defined.__qualname__}, whose source is not in any file")
    return found[0]
