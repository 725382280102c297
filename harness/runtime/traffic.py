"""Kernels that read one buffer and write another, and do nothing else. The floor is their time."""

import functools
from collections.abc import Callable
from pathlib import Path

import torch

from harness.runtime import cuda_driver

# As in traffic_kernel.ptx.
_WORD_BYTES, _WORDS_A_THREAD = 16, 4


def traffic_kernels(source: torch.Tensor, target: torch.Tensor) -> list[Callable[[], None]]:
    """Small blocks suit small sizes, and large ones large."""
    read, written = source.nbytes // _WORD_BYTES, target.nbytes // _WORD_BYTES
    launch = functools.partial(_kernel().launch, source.data_ptr(), read, target.data_ptr(), written)
    return [
        functools.partial(
            launch, blocks=max(read, written) // (threads * _WORDS_A_THREAD) + 1, threads=threads
        )
        for threads in (64, 256)
    ]


@functools.cache
def _kernel() -> cuda_driver.Kernel:
    return cuda_driver.Module(Path(__file__).with_name("traffic_kernel.ptx").read_text()).kernel("kh_traffic")
