"""origin.json: the module or function that a captured problem came from, and how a call becomes `data`."""

import ast
import hashlib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import torch

from harness.core.errors import ProblemError
from harness.models.source import Unwritable, literal, original, source_of

FILE = "origin.json"
VERSION = 1
Target = Callable[..., Any]
"""An `nn.Module`, or a function."""
Reader = Callable[[Target, tuple[Any, ...], dict[str, Any]], tuple[Any, ...]]
_READER = """
def read(target, args, kwargs):
    kwargs = {{**KEYWORDS, **kwargs}}
    for name, default in POSITIONAL[len(args):]:
        args += (kwargs.pop(name, default),)
    try:
        return ({data},) if {tests} else ()
    except (AttributeError, KeyError, Unwritable):
        return ()
"""


@dataclass(frozen=True)
class Input:
    """One item of `data`."""

    name: str
    state: str | None = None
    """A parameter's or buffer's path in the module, such as `up_proj.weight`. None for an argument."""
    dtype: str | None = None
    """Such as `bfloat16`. None if the item is not a tensor."""
    rank: int | None = None
    value: str | None = None
    """If the item is not a tensor, the one value that it had, as Python source."""


@dataclass(frozen=True)
class Origin:
    kind: Literal["module", "function"]
    module: str
    """The Python module that defines the class or function."""
    qualname: str
    fingerprint: str
    """A hash of the code, and of the attributes that the code reads, for the submodules too."""
    call: str
    """The call's arguments in terms of the inputs' names, such as `x, (angles_0, angles_1), scale=scale`."""
    inputs: tuple[Input, ...]
    version: int = VERSION

    def write(self, folder: Path) -> None:
        (folder / FILE).write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def read_origin(folder: Path) -> Origin | None:
    """None if the problem was not captured."""
    if not (path := folder / FILE).is_file():
        return None
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict)
        if (version := fields.get("version")) != VERSION:
            raise ProblemError(f"{path} has version {version!r}, and this kernel-harness reads {VERSION}.")
        return msgspec.convert(fields, Origin)
    except msgspec.MsgspecError as error:
        raise ProblemError(f"{path} is damaged: {error}. Capture the model again.") from None


def origin_of(target: Target, source: str, call: str, inputs: tuple[Input, ...]) -> Origin:
    is_module = isinstance(original(target), torch.nn.Module)
    return Origin("module" if is_module else "function", *name_of(target), _hash(source), call, inputs)


def name_of(target: Target) -> tuple[str, str]:
    """The Python module and the qualified name of a module's class, or of a function."""
    target = original(target)
    named = target if hasattr(target, "__qualname__") else type(target)
    return named.__module__, named.__qualname__


def matches(origin: Origin, target: Target) -> bool:
    """Whether the reference is still this target's code and attributes. It takes milliseconds."""
    try:
        is_named = name_of(target) == (origin.module, origin.qualname)
        return is_named and _hash(source_of(target)) == origin.fingerprint
    except Unwritable:
        return False


def data_reader(origin: Origin, target: Target) -> Reader:
    """A function that gives a live call's `data`, or () if its form, dtypes or other values differ.

    `flatten` is far too slow for every call of a model, so this writes out the look-ups that it would make.
    """
    call: Any = ast.parse(f"f({origin.call})", mode="eval").body
    places: dict[str, str] = {}
    tests = [f"len(kwargs) == {len(call.keywords)}"]

    def visit(node: Any, place: str) -> None:
        if isinstance(node, ast.Name):
            places[node.id] = place
        elif isinstance(node, ast.Dict):
            keys = [ast.literal_eval(it) for it in node.keys if it]
            tests.append(f"type({place}) is dict and list({place}) == {keys}")
            for key, item in zip(keys, node.values, strict=True):
                visit(item, f"{place}[{key!r}]")
        else:
            tests.append(
                f"type({place}) is {type(node).__name__.lower()} and len({place}) == {len(node.elts)}"
            )
            for index, item in enumerate(node.elts):
                visit(item, f"{place}[{index}]")

    visit(ast.Tuple(call.args), "args")
    for keyword in call.keywords:
        visit(keyword.value, f"kwargs[{keyword.arg!r}]")
    state = _state_places(target) if isinstance(target, torch.nn.Module) else {}
    data = [state.pop(it.state) if it.state else places[it.name] for it in origin.inputs]
    for it, place in zip(origin.inputs, data, strict=True):
        tests.append(
            f"{place}.dtype is torch.{it.dtype}" if it.dtype else f"literal({place}, '') == {it.value!r}"
        )
    # What is left was None when it was captured, as a Linear's bias may be.
    tests += [f"{place} is None" for place in state.values()]
    parameters = signature.parameters.values() if (signature := _signature(target)) else ()
    scope: dict[str, Any] = {"torch": torch, "literal": literal, "Unwritable": Unwritable}
    scope["POSITIONAL"] = [(it.name, it.default) for it in parameters if it.kind < it.VAR_POSITIONAL]
    scope["KEYWORDS"] = {it.name: it.default for it in parameters if it.kind == it.KEYWORD_ONLY}
    exec(_READER.format(data=", ".join(data), tests=" and ".join(tests)), scope)
    read: Reader = scope["read"]
    return read


def _state_places(module: torch.nn.Module) -> dict[str, str]:
    """Source for each parameter and buffer, by its path. It avoids Module.__getattr__, which is slow."""
    places: dict[str, str] = {}
    for path, owner in module.named_modules(remove_duplicate=False):
        steps = path.split(".") if path else []
        place = "target" + "".join(f"._modules[{it!r}]" for it in steps)
        for table in ("_parameters", "_buffers"):
            places |= {".".join([*steps, it]): f"{place}.{table}[{it!r}]" for it in getattr(owner, table)}
    return places


def flatten(
    target: Target, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[str, tuple[Input, ...], tuple[Any, ...]]:
    """`Origin.call`, `Origin.inputs` and `data`: the arguments with their defaults, parameters, then buffers.

    A tuple, list or dict that holds tensors gives one input for each of its items.
    """
    target = original(target)
    found: dict[str, tuple[Input, Any]] = {}

    def add(name: str, value: Any, state: str | None = None) -> str:
        if type(value) in (tuple, list) and any(isinstance(it, torch.Tensor | tuple | list) for it in value):
            items = "".join(f"{add(f'{name}_{place}', it)}, " for place, it in enumerate(value))
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if type(value) is dict and any(isinstance(it, torch.Tensor) for it in value.values()):
            return "{" + ", ".join(f"{key!r}: {add(f'{name}_{key}', it)}" for key, it in value.items()) + "}"
        name = re.sub(r"\W|^(?=\d)", "_", name)
        while name in found or name in ("torch", "TARGET"):
            name += "_"
        if not isinstance(value, torch.Tensor):
            found[name] = Input(name, value=literal(value, f"its argument {name}")), value
        elif torch.is_autocast_enabled("cuda" if value.is_cuda else "cpu"):
            raise Unwritable("it ran under autocast. Convert the model to the dtype that you want instead")
        else:
            found[name] = Input(name, state, str(value.dtype).removeprefix("torch."), value.dim()), value
        return name

    positional, keywords = _arguments(target, args, kwargs)
    call = [add(name, value) for name, value in positional]
    call += [f"{name}={add(name, value)}" for name, value in sorted(keywords.items())]
    if isinstance(target, torch.nn.Module):
        for named in (target.named_parameters, target.named_buffers):
            for path, tensor in named(remove_duplicate=False):
                add(path, tensor, path)
    return ", ".join(call), tuple(it for it, _ in found.values()), tuple(it for _, it in found.values())


def _arguments(
    target: Target, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[tuple[str, Any]], Mapping[str, Any]]:
    names: list[str] = []
    if signature := _signature(target):
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Unwritable(f"the arguments do not fit it: {error}") from None
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
        names = [name for name, it in signature.parameters.items() if it.kind < it.VAR_POSITIONAL]
    names += (f"arg{it}" for it in range(len(names), len(args)))
    return list(zip(names, args, strict=True)), kwargs


def _signature(target: Target) -> inspect.Signature | None:
    is_module = isinstance(target, torch.nn.Module)
    try:
        return inspect.signature(type(target).forward.__get__(target) if is_module else target)  # type: ignore
    except ValueError:
        return None  # A built-in function has none.


def _hash(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()
