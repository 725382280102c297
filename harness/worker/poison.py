"""Filling the memory that the next output will come from with NaNs, so that unwritten elements show."""

import ctypes
from collections.abc import Sequence

import torch

from harness.runtime import cuda_driver


def poison_gpu_blocks(sizes: Sequence[int]) -> None:
    """Fills blocks with NaNs and frees them. torch's allocator reuses them for the entry's next outputs."""
    blocks = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes if size]
    for block in blocks:
        address, size = ctypes.c_uint64(block.data_ptr()), ctypes.c_size_t(block.numel())
        cuda_driver.call("cuMemsetD8Async", address, ctypes.c_ubyte(0xFF), size, None)
