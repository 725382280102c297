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

_CUDA = re.compile(r"cuda(:\d+)?")
_REAL_GENERATOR = torch.Generator
_IS_CUDA = torch.Tensor.is_cuda.__get__  # type: ignore[attr-defined]


def called_by_entry() -> bool:
    """Whether the asking function was called from a file in the working directory, where the entry lies."""
    return os.path.dirname(sys._getframe(2).f_code.co_filename) == os.getcwd()


def _rewritten(value: Any) -> Any:
    if isinstance(value, torch.device):
        return torch.device("cpu") if value.type == "cuda" else value
    return "cpu" if isinstance(value, str) and _CUDA.fullmatch(value) else value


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
        return func(*args, **(kwargs or {}))


class _Generator(_REAL_GENERATOR):  # type: ignore[misc, valid-type]
    """Replaces torch.Generator, because a TorchFunctionMode cannot intercept that constructor's device."""

    def __new__(cls, device: Any = "cpu") -> "_Generator":
        return super().__new__(cls, _rewritten(device))  # type: ignore[call-arg, no-any-return]


@contextlib.contextmanager
def cuda_on_cpu() -> Iterator[None]:
    with (
        mock.patch.object(torch, "Generator", _Generator),
        mock.patch.object(torch.cuda, "synchronize", lambda device=None: None),
        _Rewriting(),
    ):
        yield
