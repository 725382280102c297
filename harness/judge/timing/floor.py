"""The floor: an estimate of the least time in which a device can do some work."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from harness.formats.binding import Work
from harness.formats.needs import FIRST_WITH_FLOAT8
from harness.judge.timing.recent_times import Measured
from harness.runtime.torch_internals import float8_product
from harness.runtime.traffic import traffic_kernels

_NEARLY_A_COPY = 0.05
# At this intensity no device is limited by arithmetic, so the matrix product need not be timed.
_FEW_FLOPS_PER_BYTE = 1
_MATMUL_SIZE = {"cuda": 8192, "cpu": 512}


@dataclass(frozen=True)
class Floors:
    """A floor means something only beside a time from the same timer, so the caller gives that."""

    device: torch.device
    time: Callable[[Callable[[], Any]], Measured]
    recall_or_measure: Callable[[Any, Callable[[], Measured]], Measured]

    def of(self, work: Work) -> Measured:
        memory = self.recall_or_measure((work.bytes_moved, work.bytes_written), lambda: self._traffic(work))
        if work.flops <= _FEW_FLOPS_PER_BYTE * work.bytes_moved:
            return memory
        least_us = work.flops / self.matmul_flops_per_us(work.dtype)
        return Measured(least_us, least_us, "arithmetic") if least_us > memory.event_us else memory

    def matmul_flops_per_us(self, dtype: torch.dtype) -> float:
        size, on_gpu = _MATMUL_SIZE[self.device.type], self.device.type == "cuda"

        def measure() -> Measured:
            left, right = torch.randn(2, size, size, device=self.device)
            if dtype.itemsize == 1 and on_gpu and torch.cuda.get_device_capability() >= FIRST_WITH_FLOAT8:
                # Every 8-bit type multiplies at the same rate.
                operands = left.to(torch.float8_e4m3fn), right.to(torch.float8_e4m3fn).t(), left.new_ones(())
                return self.time(functools.partial(float8_product, *operands))
            usable = torch.bfloat16 if dtype.itemsize == 1 else dtype
            return self.time(functools.partial(torch.matmul, left.to(usable), right.to(usable)))

        return 2 * size**3 / self.recall_or_measure(("matmul", dtype), measure).event_us

    def _traffic(self, work: Work) -> Measured:
        """The time of the fastest of a few kernels that only read and write the problem's bytes."""
        if work.bytes_written is None or self.device.type != "cuda":
            return self._fastest(copies(self.device, work.bytes_moved // 2))
        read_bytes, written_bytes = work.bytes_moved - work.bytes_written, work.bytes_written
        source = torch.rand(max(1, read_bytes // 4), device=self.device)
        target = torch.empty(max(1, written_bytes), dtype=torch.uint8, device=self.device)
        is_like_a_copy = abs(read_bytes - written_bytes) < _NEARLY_A_COPY * read_bytes
        others = copies(self.device, work.bytes_moved // 2) if is_like_a_copy else []
        return self._fastest([*traffic_kernels(source, target), *others])

    def _fastest(self, launches: list[Callable[[], Any]]) -> Measured:
        return min(map(self.time, launches), key=lambda it: it.event_us)


def copies(device: torch.device, size_bytes: int) -> list[Callable[[], Any]]:
    """The driver's copy and a kernel's. At some sizes the driver's is microseconds slower."""
    # The data is random, because a GPU can move zeros faster.
    source = torch.rand(max(1, size_bytes // 4), device=device)
    target = torch.empty_like(source)
    return [lambda: target.copy_(source), lambda: torch.mul(source, 1.0, out=target)]
