"""Exact conversions for the float types that NumPy lacks, which the interpreter stores as raw bits."""

from typing import Any

import numpy as np
import torch
import triton.language as tl
from numpy.typing import NDArray
from triton.runtime.interpreter import TensorHandle, _get_np_dtype

from harness.patches.patching import InterpreterLimit

_TORCH_FLOAT8 = {"fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}


def is_raw_bits(dtype: Any) -> bool:
    # is_fp8 looks at the name, so it also holds for a pointer to float8.
    return not dtype.scalar.is_ptr() and (dtype.scalar.is_bf16() or dtype.scalar.is_fp8())


def values_of(handle: Any) -> NDArray[Any]:
    """The numbers that a handle stands for."""
    dtype = handle.dtype.scalar
    data: NDArray[Any] = handle.data
    if dtype.is_bf16():
        return (data.astype(np.uint32) << 16).view(np.float32)
    if dtype.is_fp8():
        return torch.from_numpy(data.copy()).view(_torch_float8(dtype)).float().numpy()
    return data


def handle_of(values: NDArray[Any], dtype: Any) -> Any:
    """A handle of type `dtype` for these numbers, rounded to nearest, ties to even."""
    if dtype.is_bf16():
        return TensorHandle(_bfloat16_bits(values), dtype)
    if dtype.is_fp8():
        # A GPU saturates, where torch would give NaN or infinity.
        kind = _torch_float8(dtype)
        narrowed = (
            torch.from_numpy(values.astype(np.float32))
            .clamp(-torch.finfo(kind).max, torch.finfo(kind).max)
            .to(kind)
        )
        return TensorHandle(narrowed.view(torch.uint8).numpy(), dtype)
    return TensorHandle(values.astype(_get_np_dtype(dtype)), dtype)


def widen(handle: Any) -> Any:
    """Converts to float64, which holds products of bfloat16 values exactly, so a result is rounded once."""
    return handle_of(values_of(handle), tl.float64)


def _torch_float8(dtype: Any) -> torch.dtype:
    if dtype.name not in _TORCH_FLOAT8:
        raise InterpreterLimit(f"the float8 format {dtype.name}")
    return _TORCH_FLOAT8[dtype.name]


def _bfloat16_bits(values: NDArray[Any]) -> NDArray[np.uint16]:
    single = values.astype(np.float32)
    bits = single.view(np.uint32)
    # Reach float32 by rounding to odd: rounding to nearest twice would misplace values just beside a tie.
    bits = (bits - (np.abs(single) > np.abs(values.astype(np.float64)))) | (single != values)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(single), 0x7FFF, rounded).astype(np.uint16)
