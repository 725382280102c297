"""The one timer for entries, references and floors: cold L2, a gate, two CUDA events.

On the default stream: evict, gate, start event, the call, end event, fence. The gate holds the GPU until
the host has queued the whole call, so launch time stays out of the figure with no graph capture.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from harness.model.messages import Reading
from harness.runtime import cuda_driver
from harness.runtime.timer_protocol import EVICT, FENCE, FENCE_WORD, GATE, GATE_WORD, SPIN, SPIN_WORD

T = TypeVar("T")

# Replacement is not strict LRU, so one pass over the cache's size would leave old lines behind.
_EVICTED_L2_SIZES = 4


class GpuTimer:
    def __init__(self) -> None:
        properties = torch.cuda.get_device_properties(0)
        # This allocation also makes torch's context current for the driver calls.
        self._filler = torch.zeros(
            _EVICTED_L2_SIZES * properties.L2_cache_size, dtype=torch.uint8, device="cuda"
        )
        self._evict_arguments = (self._filler.data_ptr(), self._filler.numel() // 16)
        self._evict_blocks = 8 * properties.multi_processor_count
        module = cuda_driver.Module(Path(__file__).with_name("timer_kernels.ptx").read_text())
        self._evict, self._gate, self._fence, self._spin = map(module.kernel, (EVICT, GATE, FENCE, SPIN))
        self._start, self._end = cuda_driver.Event(), cuda_driver.Event()
        self._flag, self._flag_address = cuda_driver.mapped_host_word()
        self._flag.value = self._ticket = 0
        self._gate_expired = False
        self._own_control = torch.zeros(8, dtype=torch.int64, device="cuda")
        self.control_address = self._own_control.data_ptr()

    def run(self, call: Callable[[], T], gate_cap_us: int) -> T:
        """Queue one timed call. Work queued before `read`, such as copying the output, follows the fence."""
        self._ticket += 1
        # Lines that an entry has pinned in L2 would outlast the eviction.
        cuda_driver.unpin_l2()
        self._evict.launch(*self._evict_arguments, blocks=self._evict_blocks, threads=256)
        self._gate.launch(
            self._flag_address, self._ticket, gate_cap_us * 1000, self.control_address + 8 * GATE_WORD
        )
        self._start.record()
        try:
            result = call()
        except BaseException:
            # Even a failed call leaves its markers in the trace.
            self._flag.value = self._ticket
            self._close_window()
            raise
        self._close_window()
        return result

    def _close_window(self) -> None:
        self._end.record()
        self._fence.launch(self.control_address + 8 * FENCE_WORD)
        self._gate_expired = self._start.has_passed()

    def spin(self) -> None:
        self._spin.launch(self.control_address + 8 * SPIN_WORD)

    def read(self) -> Reading:
        """Opens the gate, and waits for every stream, so that stray work lands in this call's trace."""
        # Only now, so that no launch competes with the timed work for the GPU's front end.
        self._flag.value = self._ticket
        cuda_driver.synchronize()
        return Reading(self._end.microseconds_since(self._start), self._gate_expired)
