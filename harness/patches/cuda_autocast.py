"""CUDA's autocast rules, applied to CPU tensors. The CPU's autocast casts other operators, to other types."""

import functools
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch.amp import autocast_mode

from harness.patches.patching import NeedsGpu, PatchError, replace
from harness.runtime.torch_internals import tree_leaves, tree_map

KEY = torch._C.DispatchKey.AutocastCUDA
"""A GPU's tensors carry this key. Here the thread must include it, and torch excludes it outside autocast."""
# Only this header says which operators are cast to which type.
_HEADER = Path(torch.__file__).parent / "include/ATen/autocast_mode.h"
_RECURRENT = ("lstm.input", "lstm.data", "gru.input", "gru.data", "rnn_tanh.input", "rnn_relu.input")
Policy = Callable[[list[Any]], torch.dtype | None]
"""Given an operator's arguments, the type to cast them to, if any."""


def install() -> None:
    _replace_kernels()
    # Without these, torch would leave autocast off, and only warn.
    replace(torch.cuda.amp.common, amp_definitely_not_available=lambda: False)
    replace(torch.cuda, is_bf16_supported=lambda including_emulation=True: True)
    # These serve `custom_fwd` and `register_autocast`, and would cast only a GPU's tensors.
    for module in (autocast_mode, torch.library, torch._library.custom_ops):
        replace(module, _cast=lambda value, device_type, dtype: _cast(value, dtype))


@functools.cache
def _replace_kernels() -> torch.library.Library:
    """torch's autocast kernels would leave a CPU tensor as it is. The cache keeps the library alive."""
    library, header = torch.library.Library("aten", "IMPL"), _HEADER.read_text()
    policies: dict[str, Policy] = dict.fromkeys(_RECURRENT, _decline)
    for name, policy in (
        ("LOWER_PRECISION_FP", lambda _: torch.get_autocast_dtype("cuda")),
        ("FP32", lambda _: torch.float32),
        ("FP32_SET_OPT_DTYPE", _float32_unless_told),
        ("DIFFERENT_REDISPATCH_SIGNATURE", lambda _: torch.float32),
        ("PROMOTE", _widest_type),
    ):
        macro = header.partition(f"#define AT_FORALL_{name}(_)")[2].partition("\n\n")[0]
        listed = re.findall(r'_\((?:ADD_NS\(\w+\),[\s\\]*")?(\w+)(?:(?:, |\.)(\w+))?', macro)
        if not listed:
            raise PatchError("torch", f"AT_FORALL_{name} is missing from {_HEADER.name}")
        policies |= {f"{operator}.{overload}".rstrip("."): policy for operator, overload in listed}
    with warnings.catch_warnings(action="ignore"):
        for name in policies:
            library.impl(name, functools.partial(_call, name, policies[name]), KEY.name)
    return library


def _call(name: str, policy: Policy, *args: Any, **kwargs: Any) -> Any:
    packet, _, overload = name.partition(".")
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(KEY)):
        if dtype := policy(tree_leaves((args, kwargs))):
            args, kwargs = _cast((args, kwargs), dtype)
        return getattr(getattr(torch.ops.aten, packet), overload or "default")(*args, **kwargs)


def _is_eligible(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64


def _cast(values: Any, dtype: torch.dtype) -> Any:
    return tree_map(lambda value: value.to(dtype) if _is_eligible(value) else value, values)


def _float32_unless_told(values: list[Any]) -> torch.dtype | None:
    return None if any(isinstance(value, torch.dtype) for value in values) else torch.float32


def _widest_type(values: list[Any]) -> torch.dtype | None:
    return torch.float32 if any(_is_eligible(it) and it.dtype == torch.float32 for it in values) else None


def _decline(values: list[Any]) -> NoReturn:
    raise NeedsGpu("a recurrent layer under autocast needs cuDNN; judge this entry on a GPU")
