"""What compiling has found since the judge last asked."""

from dataclasses import dataclass, field

from harness.core.compilation import Architecture, Kernel
from harness.worker.libraries import Observations

_THREADS_PER_BLOCK, _REGISTERS_PER_BLOCK = 1024, 65536


class OutOfResources(Exception):
    """The kernel compiles, but the GPU would refuse to launch it."""


class CannotFollow(BaseException):
    """The entry needs a result from code that is not run. Its `except Exception` must not catch this."""


@dataclass(kw_only=True)
class Ledger(Observations):
    target: Architecture
    kernels: dict[Kernel, None] = field(default_factory=dict)
    launched: bool = False
    """A launch was skipped during this call, so some tensors hold no real values."""
    loaded_stand_in: bool = False
    keeps_code: bool = False

    def excess(self, kernel: Kernel) -> tuple[int, int, str] | None:
        """The first resource that a block needs too much of, as (amount, limit, name), or None if it fits."""
        threads = kernel.threads or 0
        needs = (
            (kernel.shared_bytes, self.target.shared_bytes, "shared memory"),
            (threads, _THREADS_PER_BLOCK, "threads"),
            (threads * kernel.registers, _REGISTERS_PER_BLOCK, "registers"),
        )
        return next((need for need in needs if need[0] > need[1]), None)
