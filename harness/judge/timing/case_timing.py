"""Timing one entry on one benchmark case. The caller holds the GPU's lock and keeps the trace running."""

import collections
import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.core.problem import Case
from harness.core.result import KernelTime, Profile, Timing
from harness.core.score import median_interval
from harness.core.text import printable
from harness.judge.audit.clocks import Sample, audit_clocks
from harness.judge.audit.trace import Window
from harness.judge.call_loop import CallLoop, CallRecord
from harness.runtime.timer_protocol import BLOCKER_CAP_US

_MOST_KERNELS = 32
# With this few samples the 95% interval spans them all, so a narrow one can be trusted.
_FEWEST_TO_SETTLE = 8
# The driver can stall a launch while another process leaves the card, so one expired blocker proves nothing.
_WARM_UPS = 3


@dataclass(frozen=True)
class Effort:
    most_samples: int
    budget_s: float
    """The time allowed for each case's samples."""
    fewest_samples: int = 5
    enough_precision: float = 0.0
    """Sampling stops once every median's interval is narrower than this share of it."""


class CaseTiming:
    def __init__(self, loop: CallLoop, case: Case) -> None:
        self._loop, self.case = loop, case
        self._blocked = loop.context.on_gpu
        self._calls: list[CallRecord] = []
        self._spin = CallRecord()

    def warm_up(self) -> None:
        if not self._blocked:
            return
        # An entry that waits for the GPU would outlast the blocker on each call, and its host time would be
        # hidden in that wait. Such an entry is timed without the blocker.
        warm_ups = (self._loop.call(self.case, blocker_cap_us=BLOCKER_CAP_US) for _ in range(_WARM_UPS))
        self._blocked = not all(map(_blocker_expired, warm_ups))
        self._spin = self._loop.spin()

    def take_sample(self) -> None:
        blocker_cap_us = BLOCKER_CAP_US if self._blocked else 0
        self._calls.append(self._loop.call(self.case, blocker_cap_us=blocker_cap_us, timed=True))

    def _events_us(self) -> list[float]:
        return [call.reading.event_us if call.reading else 0.0 for call in self._calls]

    def median_event_us(self) -> float:
        return statistics.median(self._events_us())

    def spread(self) -> float:
        low, high = median_interval(self._events_us())
        return high / low - 1 if low > 0 else math.inf

    def typical_call(self) -> CallRecord:
        """The call with the median work, which on a ragged problem differs from draw to draw."""
        calls = sorted(
            self._calls, key=lambda it: (it.work.bytes_moved, it.work.flops) if it.work else (0, 0)
        )
        return calls[len(calls) // 2]

    def finish(self) -> Timing:
        """Call it once the trace of these samples has been audited."""
        if not self._loop.context.on_gpu:
            return _timing([call.wall_us for call in self._calls], includes_host_time=True)
        samples, spin = list(map(_sample, self._calls)), _sample(self._spin)
        blocked = self._blocked and 2 * sum(map(_blocker_expired, self._calls)) < len(samples)
        audit_clocks(samples, spin, self._spin.spin_us or 0.0, blocked=blocked, label=self.case.label)
        windows = [call.window for call in self._calls if call.window]
        timing = _timing(
            [sample.event_us for sample in samples],
            [sample.span_us for sample in samples],
            _kernel_times(windows),
            includes_host_time=not blocked,
        )
        if self._loop.worker.task.options.mode != "profile":
            return timing
        typical = sorted(windows, key=lambda window: window.span_us)[len(windows) // 2]
        launches = (dataclasses.replace(it, name=printable(it.name)[:200]) for it in typical.first_launches)
        return dataclasses.replace(timing, profile=Profile(tuple(launches)))


def sample_interleaved(
    timings: Sequence[CaseTiming], effort: Effort, before: Callable[[CaseTiming, int], None]
) -> None:
    """Takes one sample of each timing in every round, so that a brief disturbance moves no median.

    `before` is called ahead of each sample, with the timing and the number of the round.
    """
    for timing in timings:
        before(timing, 0)
        timing.warm_up()
    deadline = time.monotonic() + effort.budget_s * len(timings)
    for done in range(effort.most_samples):
        if done >= effort.fewest_samples and time.monotonic() > deadline:
            return
        if done >= _FEWEST_TO_SETTLE and all(it.spread() < effort.enough_precision for it in timings):
            return
        # The order alternates, so that no case always runs after the same other one.
        for timing in timings[:: -1 if done % 2 else 1]:
            before(timing, done)
            timing.take_sample()


def _blocker_expired(record: CallRecord) -> bool:
    return record.reading is not None and record.reading.blocker_expired


def _sample(record: CallRecord) -> Sample:
    window = record.window
    assert record.reading and window
    return Sample(
        record.reading.event_us, window.span_us, record.stamped_us, record.wall_us, window.uses_side_stream
    )


def _timing(
    samples_us: Sequence[float],
    spans_us: Sequence[float] = (),
    kernels: tuple[KernelTime, ...] = (),
    *,
    includes_host_time: bool,
) -> Timing:
    rounded = tuple(round(sample, 3) for sample in samples_us)
    return Timing(
        samples_us=rounded,
        median_us=statistics.median(rounded),
        interval_us=median_interval(rounded),
        kernel_samples_us=tuple(spans_us),
        kernel_us=statistics.median(spans_us) if spans_us else None,
        includes_host_time=includes_host_time,
        kernels=kernels,
    )


def _kernel_times(windows: Sequence[Window]) -> tuple[KernelTime, ...]:
    launches: collections.defaultdict[str, float] = collections.defaultdict(float)
    total_us: collections.defaultdict[str, float] = collections.defaultdict(float)
    for window in windows:
        for kernel in window.kernels:
            launches[kernel.name] += kernel.launches
            total_us[kernel.name] += kernel.time_us
    longest = sorted(total_us, key=lambda name: -total_us[name])[:_MOST_KERNELS]
    return tuple(
        KernelTime(printable(name)[:200], launches[name] / len(windows), round(time_us / len(windows), 3))
        for name, time_us in total_us.items()
        if name in longest
    )
