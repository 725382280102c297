"""The interpreter's loads, stores and atomics, each checked against the launch's bounds."""

from typing import Any

import numpy as np
import triton.language as tl
from numpy.typing import NDArray
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from harness.worker.interpreter import progress


def install() -> None:
    """Whoever launches a kernel must first give the builder its `bounds`."""
    builder = InterpreterBuilder
    load, store, bitcast = builder.create_masked_load, builder.create_masked_store, builder.create_bitcast
    read_modify_write, compare_and_swap = builder.create_atomic_rmw, builder.create_atomic_cas

    def checked_load(self: Any, pointers: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        progress.note_work()
        if (stray := self.bounds.check_load(pointers, _lanes(mask))) is None:
            return load(self, pointers, mask, *args, **kwargs)
        within = TensorHandle(_lanes(mask) & ~stray, tl.int1)
        loaded = load(self, pointers, within, *args, **kwargs)
        # All ones is a NaN in every float type.
        loaded.data.view(f"int{8 * loaded.data.itemsize}")[stray] = -1
        return loaded

    def checked_store(self: Any, pointers: Any, value: Any, mask: Any, *hints: Any) -> Any:
        progress.note_work()
        self.bounds.check_store(pointers, _lanes(mask))
        # Triton refuses a read-only array of addresses, which a broadcast one is.
        return store(self, pointers.clone(), value, mask, *hints)

    def checked_atomic(self: Any, kind: Any, pointers: Any, value: Any, mask: Any, *ordering: Any) -> Any:
        self.bounds.check_store(pointers, _lanes(mask))
        return read_modify_write(self, kind, pointers, value, mask, *ordering)

    def checked_swap(self: Any, pointers: Any, *args: Any) -> Any:
        self.bounds.check_store(pointers, np.ones(pointers.data.shape, dtype=bool))
        return compare_and_swap(self, pointers, *args)

    def bitcast_keeping_region(self: Any, source: Any, dtype: Any) -> Any:
        result = bitcast(self, source, dtype)
        if hasattr(source.dtype, "region") and result.dtype.is_ptr():
            result.dtype.region = source.dtype.region
        return result

    builder.create_masked_load, builder.create_masked_store = checked_load, checked_store
    builder.create_atomic_rmw, builder.create_atomic_cas = checked_atomic, checked_swap
    builder.create_bitcast = bitcast_keeping_region


def _lanes(mask: Any) -> NDArray[np.bool_]:
    """Triton passes a handle, or for a descriptor a bare array."""
    return np.asarray(mask.data, dtype=bool)
