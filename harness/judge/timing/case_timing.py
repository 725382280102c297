"""Timing one entry on one benchmark case. The caller holds the GPU's lock and keeps the trace running."""

import collections
import dataclasses
import math
import secrets
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.core.problem import Case
from harness.core.result import KernelTime, Profile, Timing
from harness.core.score import Scoring, median_interval
from harness.core.text import printable
from harness.judge.audit.clocks import Sample, audit_clocks, believable_us
from harness.judge.audit.trace import Window
from harness.judge.call_loop import CallLoop, CallRecord
from harness.judge.timing.overhead import less_overhead, overhead_of
from harness.runtime.timer_protocol import BLOCKER_CAP_US, BLOCKER_TRIES, LONG_CALL_US, has_host_time

_MOST_KERNELS = 32
# Nothing is decided by the exact time of an entry that is this many times slower than its baseline.
_FAR_SLOWER, _SAMPLES_WHEN_FAR_SLOWER = 10, 3
# This much of an interval is the jitter of the events' overhead, most of which is subtracted with it.
_JITTER_US = 0.1
# The worker's clocks are tested on a kernel of a secret length.
_SPIN_RANGE_US = (100, 600)


@dataclass(frozen=True)
class Effort:
    most_samples: int
    budget_s: float
    """The time allowed for each case's samples."""
    fewest_samples: int = 5
    enough_precision: float = 0.0
    """Sampling stops once the score's 95% interval is narrower than this share of it."""
    fewest_to_settle: int = 8
    """Fewer samples could give a narrow interval by chance."""


class CaseTiming:
    def __init__(self, loop: CallLoop, case: Case) -> None:
        self.loop, self.case = loop, case
        self._blocked = loop.context.on_gpu
        self._calls: list[CallRecord] = []
        self._spin = CallRecord()
        self.is_long = False

    def warm_up(self) -> None:
        """Any earlier samples are dropped."""
        self._calls = []
        if not self.loop.context.on_gpu:
            return
        # An entry that waits for the GPU would outlast the blocker on each call, and its host time would be
        # hidden in that wait. Such an entry is timed without the blocker.
        for _ in range(BLOCKER_TRIES):
            record = self.loop.call(self.case, blocker_cap_us=BLOCKER_CAP_US)
            self._blocked = not _blocker_expired(record)
            event_us = record.reading.event_us if record.reading else 0.0
            self.is_long = event_us > LONG_CALL_US and self.loop.quickest_us[self.case.id] > LONG_CALL_US
            if self._blocked or self.is_long:
                break
        self._spin = self.loop.spin(secrets.SystemRandom().randint(*_SPIN_RANGE_US))

    def take_sample(self) -> None:
        blocker_cap_us = BLOCKER_CAP_US if self._blocked else 0
        self._calls.append(self.loop.call(self.case, blocker_cap_us=blocker_cap_us, timed=True))

    @property
    def _includes_host_time(self) -> bool:
        return has_host_time(list(map(_blocker_expired, self._calls)), blocked=self._blocked)

    @property
    def may_have_stalled(self) -> bool:
        return self.loop.context.on_gpu and self._includes_host_time and not self.is_long

    def blocker_holds_now(self) -> bool:
        return not _blocker_expired(self.loop.call(self.case, blocker_cap_us=BLOCKER_CAP_US))

    def _events_us(self) -> list[float]:
        return [call.reading.event_us if call.reading else 0.0 for call in self._calls]

    def median_event_us(self) -> float:
        return statistics.median(self._events_us())

    def spread(self) -> float:
        low, high = median_interval(self._events_us())
        return max(high - low - _JITTER_US, 0.0) / low if low > 0 else math.inf

    def typical_call(self) -> CallRecord:
        """The call with the median work, which on a ragged problem differs from draw to draw."""
        calls = sorted(
            self._calls, key=lambda it: (it.work.bytes_moved, it.work.flops) if it.work else (0, 0)
        )
        return calls[len(calls) // 2]

    def finish(self) -> Timing:
        """Call it once the trace of these samples has been audited."""
        if not self.loop.context.on_gpu:
            return _timing([call.wall_us for call in self._calls], includes_host_time=True)
        samples, spin = list(map(_sample, self._calls)), _sample(self._spin)
        blocked = not self._includes_host_time
        audit_clocks(samples, spin, self._spin.spin_us or 0.0, blocked=blocked, label=self.case.label)
        windows = [call.window for call in self._calls if call.window]
        overhead_us = overhead_of(
            _gaps_us(self.loop.empty_windows), _gaps_us(self._calls), self.loop.judges_overhead_us
        )
        timing = _timing(
            [less_overhead(believable_us(it, blocked=blocked), overhead_us) for it in samples],
            [sample.span_us for sample in samples],
            _kernel_times(windows),
            includes_host_time=not blocked,
        )
        timing = dataclasses.replace(timing, overhead_us=overhead_us)
        if self.loop.worker.task.options.mode != "profile":
            return timing
        typical = sorted(windows, key=lambda window: window.span_us)[len(windows) // 2]
        launches = (dataclasses.replace(it, name=printable(it.name)[:200]) for it in typical.first_launches)
        return dataclasses.replace(timing, profile=Profile(tuple(launches)))


def sample_interleaved(
    timings: Sequence[CaseTiming],
    effort: Effort,
    before: Callable[[CaseTiming, int], None],
    slowdown: Callable[[], float] = lambda: 1.0,
) -> None:
    """Samples the timings in rounds, so that a brief disturbance moves no median.

    `before` is called ahead of each sample, with the timing and the number of the round. `slowdown` gives the
    score so far over the baseline's. The further an entry is behind, the less precisely it is timed.
    """
    _sample_in_rounds(timings, effort, before, slowdown)
    # Other jobs can stall the driver for longer than the warm-ups take, as they start or end their contexts.
    for timing in (it for it in timings if it.may_have_stalled):
        before(timing, 0)
        if timing.blocker_holds_now():
            return _sample_in_rounds(timings, effort, before, slowdown)


def _sample_in_rounds(
    timings: Sequence[CaseTiming],
    effort: Effort,
    before: Callable[[CaseTiming, int], None],
    slowdown: Callable[[], float],
) -> None:
    for timing in timings:
        before(timing, 0)
        timing.warm_up()
    loop = timings[0].loop
    scoring, clock_s = Scoring.of((it.case for it in timings), loop.problem.mean), loop.context.lock.clock_s
    deadline = clock_s() + effort.budget_s * len(timings)

    def still_wanted(done: int) -> Sequence[CaseTiming]:
        if done < (1 if all(it.is_long for it in timings) else _SAMPLES_WHEN_FAR_SLOWER):
            return timings
        behind = max(1.0, slowdown())
        if behind >= _FAR_SLOWER or (done >= effort.fewest_samples and clock_s() > deadline):
            return ()
        if done < effort.fewest_to_settle:
            return timings
        shares = scoring.shares([max(it.median_event_us(), 1.0) for it in timings])
        spreads = [share * it.spread() for share, it in zip(shares, timings, strict=True)]
        if math.hypot(*spreads) < (allowed := effort.enough_precision * behind**2):
            return ()
        # A case that is within its part of what is allowed would add little with more samples.
        return [
            it for it, spread in zip(timings, spreads, strict=True) if spread >= allowed / len(timings) ** 0.5
        ]

    for done in range(effort.most_samples):
        if not (wanted := still_wanted(done)):
            return
        # The order alternates, so that no case always runs after the same other one.
        for timing in wanted[:: -1 if done % 2 else 1]:
            before(timing, done)
            timing.take_sample()
        for each in dict.fromkeys(it.loop for it in timings if loop.context.on_gpu):
            each.empty_windows.append(each.spin(0))


def _blocker_expired(record: CallRecord) -> bool:
    return record.reading is not None and record.reading.blocker_expired


def _gaps_us(records: Sequence[CallRecord]) -> list[float]:
    return [sample.event_us - sample.span_us for sample in map(_sample, records)]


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
