"""Correcting the interpreter's reductions and scans.

Its NumPy shortcuts would work on the raw bits of bfloat16, it calls any other combine function once for each
element, and it does not know of the extra axis that programs in lockstep have.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle, interpreter_semantic

from harness.patches.interpreter import lockstep
from harness.patches.interpreter.floats import handle_of, is_raw_bits, values_of
from harness.patches.patching import replace, wrap


def install() -> None:
    reductions, scans = interpreter.ReduceOps, interpreter.ScanOps
    wrap(reductions, sum=_sum, min_max=_min_max)
    wrap(reductions, generic_reduce=functools.partial(_whole_arrays_first, _reduce_in_pairs))
    wrap(scans, apply_impl=_scan, generic_scan=functools.partial(_whole_arrays_first, _scan_by_slices))
    for kind in (reductions, scans):
        wrap(kind, apply_impl=_past_program_axis)
        replace(kind, to_tensor=_to_tensor)


def _sum(original: Any, self: Any, tensor: Any) -> Any:
    if tensor.dtype.is_int():
        # A GPU's sum wraps. NumPy's would widen, and then refuse to fit the type.
        data = tensor.handle.data
        return self.to_tensor(data.sum(self.axis, data.dtype, keepdims=self.keep_dims), tensor.dtype)
    # This sums as a tree, and rounds each partial sum as a GPU does.
    return self.generic_reduce((tensor,))[0] if is_raw_bits(tensor.dtype) else original(self, tensor)


def _min_max(original: Any, self: Any, tensor: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
    if not is_raw_bits(tensor.dtype):
        return original(self, tensor, val_reduce_op, idx_reduce_op)
    found = original(self, _cast(tensor, tl.float32), val_reduce_op, idx_reduce_op)
    return (_cast(found[0], tensor.dtype), found[1]) if idx_reduce_op else _cast(found, tensor.dtype)


def _scan(original: Any, self: Any, tensors: Any) -> Any:
    if is_raw_bits(tensors[0].dtype):
        self.cumsum = self.cumprod = lambda tensor: self.generic_scan((tensor,))
    return original(self, tensors)


def _past_program_axis(apply: Any, self: Any, tensors: Sequence[Any]) -> Any:
    """In lockstep the first axis runs over the programs, so the kernel's axes are one further on."""
    if not lockstep.is_on():
        return apply(self, tensors)
    if self.axis is None:
        if self.keep_dims:
            raise lockstep.Diverged
        tensors = [interpreter_semantic.reshape(it, [it.type.numel], False) for it in tensors]
    self.axis = (self.axis or 0) % len(tensors[0].shape) + 1
    return apply(self, tensors)


def _to_tensor(self: Any, values: Any, dtype: Any) -> Any:
    data = np.asarray(values).astype(interpreter._get_np_dtype(dtype))
    shape = data.shape[1:] if lockstep.is_on() else data.shape
    if not shape:
        return tl.tensor(TensorHandle(data.reshape(-1), dtype.scalar), dtype)
    return tl.tensor(TensorHandle(data, dtype.scalar), tl.block_type(dtype, list(shape)))


def _whole_arrays_first(on_arrays: Any, on_elements: Any, self: Any, tensors: Sequence[Any]) -> Any:
    try:
        results = on_arrays(self, tensors, np.broadcast_arrays(*(it.handle.data for it in tensors)))
    except lockstep.Diverged:
        # The combine function branches on its arguments.
        if lockstep.is_on():
            raise lockstep.Diverged from None
        return on_elements(self, tensors)
    return [self.to_tensor(data, it.dtype) for data, it in zip(results, tensors, strict=True)]


def _combine(operation: Any, tensors: Sequence[Any], left: Sequence[Any], right: Sequence[Any]) -> list[Any]:
    """Calls the combine function once, on scalars that each stand for a whole array."""
    shape, dtypes = left[0].shape, [tensor.dtype for tensor in tensors] * 2
    scalars = (
        tl.tensor(TensorHandle(data.reshape(-1), dtype), dtype)
        for data, dtype in zip((*left, *right), dtypes, strict=True)
    )
    results = operation.combine_fn(*scalars)
    results = results if isinstance(results, tuple | tl.tuple) else (results,)
    flat = (interpreter_semantic.to_tensor(result).handle.data for result in results)
    return [np.broadcast_to(data, left[0].size).reshape(shape) for data in flat]


def _reduce_in_pairs(reduction: Any, tensors: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    axis, rank = reduction.axis, arrays[0].ndim
    rows = [data.reshape(-1) if axis is None else np.moveaxis(data, axis, 0) for data in arrays]
    while len(rows[0]) > 1:
        rows = _combine(reduction, tensors, [it[::2] for it in rows], [it[1::2] for it in rows])
    kept = (tuple(range(rank)) if axis is None else axis) if reduction.keep_dims else ()
    return [np.expand_dims(it[0], kept) for it in rows]


def _scan_by_slices(scan: Any, tensors: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    slices = zip(*(np.moveaxis(data, scan.axis, 0) for data in arrays), strict=True)
    totals = itertools.accumulate(slices, lambda total, step: tuple(_combine(scan, tensors, total, step)))
    return [np.stack(column, scan.axis) for column in zip(*totals, strict=True)]


def _cast(tensor: Any, dtype: Any) -> Any:
    result_type = tl.block_type(dtype, tensor.type.shape) if tensor.type.is_block() else dtype
    return tl.tensor(handle_of(values_of(tensor.handle), dtype), result_type)
