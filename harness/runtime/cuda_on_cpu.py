"""Running code that hard-codes "cuda" on a machine without a GPU."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

_CUDA = re.compile(r"cuda(:\d+)?")
_REAL_GENERATOR = torch.Generator
_INIT_DEVICE_CONTEXT = DeviceContext.__init__
_IS_CUDA = torch.Tensor.is_cuda.__get__  # type: ignore[attr-defined]


def called_by_entry() -> bool:
    """Whether the asking function was called from a file in the working directory, where the entry lies.

    Helion copies a kernel's host code to a file of its own, which imports `_default_launcher`.
    """
    caller = sys._getframe(2)
    return (
        caller.f_code.co_filename.startswith(os.getcwd() + os.sep) or "_default_launcher" in caller.f_globals
    )


def _rewritten(device: Any) -> Any:
    if isinstance(device, torch.device):
        return torch.device("cpu") if device.type == "cuda" else device
    # torch reads an integer, as in `device=0`, as a GPU's index.
    return "cpu" if type(device) is int or (isinstance(device, str) and _CUDA.fullmatch(device)) else device


class _Rewriting(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("cuda", "pin_memory"):
            return args[0]
        if name == "__get__" and func == _IS_CUDA:
            # Entries assert `is_cuda` before a launch, so it is True for them. Libraries still get False.
            return called_by_entry()
        if name in ("to", "_parse_to"):
            args = tuple(_rewritten(item) for item in args)
        if kwargs and "device" in kwargs:
            kwargs = {**kwargs, "device": _rewritten(kwargs["device"])}
        if kwargs and kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        return func(*args, **(kwargs or {}))


class _Generator(_REAL_GENERATOR):  # type: ignore[misc, valid-type]
    """Replaces torch.Generator, because a TorchFunctionMode cannot intercept that constructor's device."""

    def __new__(cls, device: Any = "cpu") -> "_Generator":
        return super().__new__(cls, _rewritten(device))  # type: ignore[call-arg, no-any-return]


def _choose_default_device(context: DeviceContext, device: Any) -> None:
    """For `torch.set_default_device` and `with torch.device(...)`, whose mode acts after all the others."""
    _INIT_DEVICE_CONTEXT(context, _rewritten(device))


@contextlib.contextmanager
def cuda_on_cpu() -> Iterator[None]:
    with (
        mock.patch.object(torch, "Generator", _Generator),
        mock.patch.object(torch.cuda, "synchronize", lambda device=None: None),
        mock.patch.object(DeviceContext, "__init__", _choose_default_device),
        _Rewriting(),
    ):
        yield
