"""Mend the interpreter's NumPy shortcuts for reductions and scans, which would work on raw bits.

A custom combine function needs nothing here: it runs on the mended elementwise operations.
"""

from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import ReduceOps, ScanOps, TensorHandle, interpreter_builder

from harness.worker.interpreter.floats import handle_of, is_raw_bits, values_of


def install() -> None:
    plain_sum, plain_min_max, plain_scan = ReduceOps.sum, ReduceOps.min_max, ScanOps.apply_impl

    def reduce_sum(self: Any, tensor: Any) -> Any:
        if tensor.dtype.is_int():
            # A GPU's sum wraps. NumPy's would widen, and then refuse to fit the type.
            data = tensor.handle.data
            return self.to_tensor(data.sum(self.axis, data.dtype, keepdims=self.keep_dims), tensor.dtype)
        return _pairwise_sum(self, tensor) if is_raw_bits(tensor.dtype) else plain_sum(self, tensor)

    def min_max(self: Any, tensor: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
        if not is_raw_bits(tensor.dtype):
            return plain_min_max(self, tensor, val_reduce_op, idx_reduce_op)
        found = plain_min_max(self, _cast(tensor, tl.float32), val_reduce_op, idx_reduce_op)
        return (_cast(found[0], tensor.dtype), found[1]) if idx_reduce_op else _cast(found, tensor.dtype)

    def scan(self: Any, tensors: Any) -> Any:
        if is_raw_bits(tensors[0].dtype):
            self.cumsum = self.cumprod = lambda tensor: self.generic_scan((tensor,))
        return plain_scan(self, tensors)

    ReduceOps.sum, ReduceOps.min_max, ScanOps.apply_impl = reduce_sum, min_max, scan


def _cast(tensor: Any, dtype: Any) -> Any:
    result_type = tl.block_type(dtype, tensor.type.shape) if tensor.type.is_block() else dtype
    return tl.tensor(handle_of(values_of(tensor.handle), dtype), result_type)


def _pairwise_sum(reduction: Any, tensor: Any) -> Any:
    """Sums as a tree, rounding each partial sum as a GPU does. Halving is exact: sizes are powers of two."""
    data = tensor.handle.data
    for axis in range(data.ndim) if reduction.axis is None else [reduction.axis]:
        while data.shape[axis] > 1:
            halves = (TensorHandle(half, tensor.dtype) for half in np.split(data, 2, axis))
            data = interpreter_builder.create_fadd(*halves).data
    return reduction.to_tensor(data if reduction.keep_dims else data.squeeze(reduction.axis), tensor.dtype)
