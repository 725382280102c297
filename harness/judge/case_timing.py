"""Timing one entry on one benchmark case. The caller holds the GPU's lock and keeps the trace running."""

import collections
import dataclasses
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.judge.examiner import CallRecord, Examiner
from harness.judge.timing_audit import Sample, audit_clocks
from harness.judge.trace_audit import Window
from harness.model.problem import Case
from harness.model.result import KernelTime, Profile, Timing
from harness.model.statistics import median_interval
from harness.model.text import printable
from harness.runtime.timer_protocol import GATE_CAP_US

_MOST_KERNELS = 32


@dataclass(frozen=True)
class Effort:
    most_samples: int
    budget_s: float
    """For each case."""
    fewest_samples: int = 5


class CaseTiming:
    def __init__(self, examiner: Examiner, case: Case) -> None:
        self._examiner, self.case = examiner, case
        self._gated = examiner.context.on_gpu
        self._calls: list[int] = []
        self._spin_call = 0

    def warm_up(self) -> None:
        if not self._gated:
            return
        # An entry that synchronises would wait out the gate each time, and hide its host time in it.
        warm_ups = (self._examiner.call(self.case, gate_cap_us=GATE_CAP_US) for _ in range(2))
        self._gated = not all(map(_gate_expired, warm_ups))
        self._spin_call = len(self._examiner.records)
        self._examiner.spin()

    def take_sample(self) -> None:
        self._calls.append(len(self._examiner.records))
        self._examiner.call(self.case, gate_cap_us=GATE_CAP_US if self._gated else 0, timed=True)

    def finish(self, windows: Sequence[Window]) -> Timing:
        """Once the watch has ended, and before the next one starts."""
        records = self._examiner.records
        if not self._examiner.context.on_gpu:
            return _timing([records[call].wall_us for call in self._calls], includes_host_time=True)
        samples = [_sample(records[call], windows[call]) for call in self._calls]
        spin = records[self._spin_call]
        gated = self._gated and 2 * sum(_gate_expired(records[call]) for call in self._calls) < len(samples)
        spin_sample = _sample(spin, windows[self._spin_call])
        audit_clocks(samples, spin_sample, spin.spin_us or 0.0, gated=gated, label=self.case.label)
        timed_windows = [windows[call] for call in self._calls]
        timing = _timing(
            [sample.event_us for sample in samples],
            [sample.span_us for sample in samples],
            _kernel_times(timed_windows),
            includes_host_time=not gated,
        )
        if self._examiner.contestant.job.options.mode != "profile":
            return timing
        typical = sorted(timed_windows, key=lambda window: window.span_us)[len(timed_windows) // 2]
        launches = (dataclasses.replace(it, name=printable(it.name)[:200]) for it in typical.first_launches)
        return dataclasses.replace(timing, profile=Profile(tuple(launches)))


def take_turns(
    timings: Sequence[CaseTiming], effort: Effort, before: Callable[[CaseTiming, int], None]
) -> None:
    """One sample of each in every round, so that a passing disturbance is a few outliers, not one's median.

    `before` is told whose turn it is, and the round.
    """
    for timing in timings:
        before(timing, 0)
        timing.warm_up()
    deadline = time.monotonic() + effort.budget_s * len(timings)
    for done in range(effort.most_samples):
        if done >= effort.fewest_samples and time.monotonic() > deadline:
            return
        # None always follows the same other.
        for timing in timings[:: -1 if done % 2 else 1]:
            before(timing, done)
            timing.take_sample()


def _gate_expired(record: CallRecord) -> bool:
    return record.reading is not None and record.reading.gate_expired


def _sample(record: CallRecord, window: Window) -> Sample:
    assert record.reading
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
