"""What one worker took of the machine, as the trusted side saw it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from harness.host.entry_caches import CacheInUse
from harness.process.requests import Exit

# A CUDA context and its libraries take up to this much, whatever the entry does.
_GPU_ALLOWANCE_BYTES = 2 << 30


@dataclass
class Footprint:
    cache: CacheInUse
    ending: Exit | None = None
    gpu_bytes: int = 0
    """What the card got back when the worker ended."""
    gpu_bytes_left: int = 0
    """What the judge had, or could have had, until then."""
    gpu_bytes_of_others: int = 0
    """What other processes held."""
    discards_cache: bool = False

    @property
    def filled_the_card(self) -> bool:
        return self.gpu_bytes > max(self.gpu_bytes_left, self.gpu_bytes_of_others, _GPU_ALLOWANCE_BYTES)

    @contextlib.contextmanager
    def weighing_gpu_memory(self) -> Iterator[None]:
        """Around the worker's end. NVML's figure for each process is of no use in a container."""
        before = _free_gpu_bytes()
        yield
        if before is not None and (after := _free_gpu_bytes()) is not None:
            self.gpu_bytes, self.gpu_bytes_left = after - before, before + torch.cuda.memory_reserved()
            total = torch.cuda.get_device_properties(0).total_memory
            self.gpu_bytes_of_others = total - self.gpu_bytes - self.gpu_bytes_left


def _free_gpu_bytes() -> int | None:
    # The judge's CUDA context may be ruined.
    with contextlib.suppress(RuntimeError):
        if torch.cuda.is_initialized():
            return torch.cuda.mem_get_info()[0]
    return None
