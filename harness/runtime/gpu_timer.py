"""The one timer for entries, references and floors: a cold L2 cache, a blocker, and two CUDA events.

Each call queues, on the default stream: evict, blocker, start event, the call, end event, fence.
The blocker is a kernel that spins until the host has queued all the rest. Without it the GPU would sit idle
between launches, and Python's launch time would be part of the figure.
"""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from harness.core.messages import Reading
from harness.runtime import cuda_driver
from harness.runtime.timer_protocol import (
    BLOCKER,
    BLOCKER_CAP_US,
    BLOCKER_TRIES,
    BLOCKER_WORD,
    EVICT,
    FENCE,
    FENCE_WORD,
    LONG_CALL_US,
    SPIN,
    SPIN_WORD,
    has_host_time,
)

T = TypeVar("T")

# Replacement is not strict LRU, so one pass over the cache's size would leave old lines behind.
_EVICTED_L2_SIZES = 4
# An event reads 0.1 us longer on some pages of host memory than on others, so calls rotate through pages.
_EVENT_PAIRS, _EVENTS_APART = 13, 256
_MOST_SAMPLES, _FEWEST_SAMPLES, _BUDGET_S = 24, 3, 0.1


class GpuTimer:
    def __init__(self) -> None:
        properties = torch.cuda.get_device_properties(torch.cuda.current_device())
        # This allocation also makes torch's context current for the driver calls.
        self._filler = torch.zeros(
            _EVICTED_L2_SIZES * properties.L2_cache_size, dtype=torch.uint8, device="cuda"
        )
        self._evict_blocks = 8 * properties.multi_processor_count
        module = cuda_driver.Module(Path(__file__).with_name("timer_kernels.ptx").read_text())
        self._evict, self._blocker, self._fence, self._spin = map(
            module.kernel, (EVICT, BLOCKER, FENCE, SPIN)
        )
        events = [cuda_driver.Event() for _ in range(_EVENT_PAIRS * _EVENTS_APART)]
        for event in events:
            event.record()
        self._event_pairs = list(zip(events[::_EVENTS_APART], events[1::_EVENTS_APART], strict=True))
        self._start, self._end = self._event_pairs[0]
        self._flag, self._flag_address = cuda_driver.mapped_host_words(1)
        self._flag[0] = self._ticket = 0
        self._blocker_expired = False
        self._own_control = torch.zeros(8, dtype=torch.int64, device="cuda")
        self.control_address = self._own_control.data_ptr()

    def run(self, call: Callable[[], T], blocker_cap_us: int, evict_parts: int = 1) -> T:
        """Queue one timed call. Work queued before `read`, such as copying the output, follows the fence."""
        self._ticket += 1
        # Lines that an entry has pinned in L2 would outlast the eviction.
        cuda_driver.unpin_l2()
        words = self._filler.numel() // 16 // evict_parts
        for part in range(evict_parts):
            address = self._filler.data_ptr() + 16 * words * part
            self._evict.launch(address, words, blocks=self._evict_blocks, threads=256)
        self._start, self._end = self._event_pairs[self._ticket % _EVENT_PAIRS]
        self._blocker.launch(
            self._flag_address, self._ticket, blocker_cap_us * 1000, self.control_address + 8 * BLOCKER_WORD
        )
        self._start.record()
        try:
            result = call()
        except BaseException:
            # Even a failed call leaves its markers in the trace.
            self._flag[0] = self._ticket
            self._close_window()
            raise
        self._close_window()
        return result

    def _close_window(self) -> None:
        self._end.record()
        self._fence.launch(self.control_address + 8 * FENCE_WORD)
        self._blocker_expired = self._start.has_passed()

    def spin(self) -> None:
        self._spin.launch(self.control_address + 8 * SPIN_WORD)

    def read(self) -> Reading:
        """Releases the blocker, and waits for every stream, so that stray work lands in this call's trace."""
        # Only now, so that no launch competes with the timed work for the GPU's front end.
        self._flag[0] = self._ticket
        cuda_driver.synchronize()
        return Reading(self._end.microseconds_since(self._start), self._blocker_expired)


class TimedCall:
    """Trusted code, warmed up and ready to time. On a CPU there is no `timer`."""

    def __init__(self, timer: GpuTimer | None, function: Callable[[], Any]) -> None:
        self._timer, self._function = timer, function
        self._quickest_us, self._blocked = math.inf, True
        function()
        self.calls = 0
        """How many calls have been timed."""
        if timer:
            self.once_us()
            self._blocked = self._blocker_holds()

    def once_us(self) -> float:
        return self._read(self._blocked).event_us

    def samples_us(self) -> list[float]:
        """The samples are always the last calls made."""
        readings = self._readings()
        expired = [it.blocker_expired for it in readings]
        # A stall in the driver looks like code that waits for the GPU, but it passes.
        may_have_stalled = has_host_time(expired, blocked=self._blocked) and self._quickest_us <= LONG_CALL_US
        if may_have_stalled and any(self._blocker_holds() for _ in range(BLOCKER_TRIES)):
            self._blocked = True
            readings = self._readings()
        return [it.event_us for it in readings]

    def _blocker_holds(self) -> bool:
        return not self._read(blocked=True).blocker_expired

    def _readings(self) -> list[Reading]:
        readings: list[Reading] = []
        deadline = time.monotonic() + _BUDGET_S
        while len(readings) < (_MOST_SAMPLES if time.monotonic() < deadline else _FEWEST_SAMPLES):
            readings.append(self._read(self._blocked))
        return readings

    def _read(self, blocked: bool) -> Reading:
        self.calls += 1
        if self._timer is None:
            start_ns = time.perf_counter_ns()
            self._function()
            return Reading((time.perf_counter_ns() - start_ns) / 1000, blocker_expired=False)
        self._timer.run(self._function, BLOCKER_CAP_US if blocked else 0)
        reading = self._timer.read()
        self._quickest_us = min(self._quickest_us, reading.event_us)
        return reading
