"""origin.json: the module or function that a captured problem came from, and how a call becomes `data`."""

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


def data_of(
    origin: Origin, target: Target, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, ...] | None:
    """A live call's `data`. None if its dtypes, ranks or other values differ. Sizes are not compared."""
    try:
        call, inputs, data = flatten(target, args, kwargs)
    except Unwritable:
        return None
    return data if (call, inputs) == (origin.call, origin.inputs) else None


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
    function = type(target).forward.__get__(target) if isinstance(target, torch.nn.Module) else target
    names: list[str] = []
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except ValueError:
        pass  # A built-in function has no signature.
    except TypeError as error:
        raise Unwritable(f"the arguments do not fit it: {error}") from None
    else:
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
        names = [name for name, it in bound.signature.parameters.items() if it.kind < it.VAR_POSITIONAL]
    return list(
        zip([*names, *(f"arg{it}" for it in range(len(names), len(args)))], args, strict=True)
    ), kwargs


def _hash(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()
