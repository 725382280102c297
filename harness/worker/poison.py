"""Filling the memory that the next output will come from with NaNs, so that unwritten elements show."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence

import torch

from harness.runtime import cuda_driver

_M_PERTURB = -6
# With M_PERTURB, glibc fills new blocks with the complement of the value's low byte, and 0 turns it off. So
# 0x100 fills them with 0xFF, which is a NaN in every float type.
_FILL_WITH_ONES = 0x100


def poison_gpu_blocks(sizes: Sequence[int]) -> None:
    """Fills blocks with NaNs and frees them. torch's allocator reuses them for the entry's next outputs."""
    blocks = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes if size]
    for block in blocks:
        address, size = ctypes.c_uint64(block.data_ptr()), ctypes.c_size_t(block.numel())
        cuda_driver.call("cuMemsetD8Async", address, ctypes.c_ubyte(0xFF), size, None)


@contextlib.contextmanager
def poisoned_heap() -> Iterator[None]:
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda option, value: 0)
    mallopt(_M_PERTURB, _FILL_WITH_ONES)
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)
