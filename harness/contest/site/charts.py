"""Where things go in a chart, in percent, so that it fills any screen while its text keeps its size."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness.contest.board.history import Attempt, History, Lead
from harness.contest.board.rows import Row
from harness.core.result import CaseResult

# Beyond this many times the fastest, an entry runs off the chart, so that the leaders can be told apart.
_WIDEST_RATIO = 5
_MOST_DOTS = 200


@dataclass(frozen=True)
class Axis:
    end: float
    ticks: tuple[float, ...]

    @classmethod
    def reaching(cls, value: float) -> "Axis":
        power = 10.0 ** math.floor(math.log10(value / 5))
        step = next(power * factor for factor in (1, 2, 2.5, 5, 10, 20) if power * factor * 5 >= value)
        steps = math.ceil(value / step)
        return cls(step * steps, tuple(step * index for index in range(steps + 1)))

    def share(self, value: float) -> float:
        return round(100 * min(value / self.end, 1.0), 2)


class LogAxis(Axis):
    @classmethod
    def spanning(cls, values: Sequence[float]) -> "LogAxis":
        """It starts at a power of ten, reaches at least the next one, and leaves room around the values."""
        low = math.floor(math.log10(min(values) / 1.5))
        end = max(2 * max(values), 10.0 ** (low + 1))
        return cls(end, tuple(10.0**power for power in range(low, math.floor(math.log10(end)) + 1)))

    def share(self, value: float) -> float:
        return round(100 * math.log(value / self.ticks[0], self.end / self.ticks[0]), 2)


@dataclass(frozen=True)
class Roofline:
    across: Axis
    up: Axis
    points: Sequence[tuple[str, float, float]]
    """Each shape's label, FLOPs per byte and TFLOP/s."""
    roofs: Sequence[Sequence[tuple[float, float]]]
    """The corners of each. Shapes of different dtypes have different roofs."""


def roofline(cases: Sequence[CaseResult]) -> Roofline | None:
    """Of the profiled cases that declare both their bytes and their FLOPs."""
    points, peaks = [], set()
    for case in cases:
        if not ((timing := case.timing) and timing.flops and timing.bytes_moved and timing.profile):
            continue
        if timing.profile.copy_gb_per_s and timing.profile.matmul_tflops:
            tflops = timing.flops / timing.median_us / 1e6
            points.append((case.label, timing.flops / timing.bytes_moved, tflops))
            peaks.add((timing.profile.copy_gb_per_s / 1e3, timing.profile.matmul_tflops))
    if not points:
        return None
    across = LogAxis.spanning([*(x for _, x, _ in points), *(top / slope for slope, top in peaks)])
    roofs = [
        [(x, min(slope * x, top)) for x in (across.ticks[0], top / slope, across.end)]
        for slope, top in sorted(peaks)
    ]
    up = LogAxis.spanning([*(y for _, _, y in points), *(y for roof in roofs for _, y in roof)])
    return Roofline(across, up, points, roofs)


@dataclass(frozen=True)
class Timeline:
    axis: Axis
    dots: Sequence[tuple[float, Attempt]]
    leads: Sequence[tuple[float, Lead]]
    floor_us: float | None
    first: str
    last: str


def axis_of_bars(rows: Sequence[Row]) -> Axis:
    highs = [row.interval_us[1] for row in rows if row.interval_us]
    return _axis(highs, [row.floor_us or 0.0 for row in rows])


def timeline(history: History, floor_us: float | None) -> Timeline | None:
    attempts, leads = history.attempts, history.leads[-_MOST_DOTS:]
    if not leads:
        return None
    first, last = attempts[0].submitted_at, max(attempts[-1].submitted_at, leads[-1].since)
    start = datetime.datetime.fromisoformat(first)
    span = datetime.datetime.fromisoformat(last) - start

    def place(moment: str) -> float:
        return round(3 + 94 * ((datetime.datetime.fromisoformat(moment) - start) / span), 2) if span else 3.0

    # More dots than this would only overlap, so an evenly spaced sample is drawn.
    sample = attempts[:: math.ceil(len(attempts) / _MOST_DOTS)]
    led_us = [lead.attempt.score_us for lead in leads]
    axis = _axis([*led_us, *(it.score_us for it in sample)], [floor_us or 0.0, led_us[-1]])
    dots = [(place(it.submitted_at), it) for it in sample if it.score_us <= axis.end]
    return Timeline(axis, dots, [(place(lead.since), lead) for lead in leads], floor_us, first, last)


def _axis(times_us: Sequence[float], always_shown_us: Sequence[float]) -> Axis:
    near = [value for value in times_us if value <= _WIDEST_RATIO * min(times_us)]
    return Axis.reaching(1.02 * max(*near, *always_shown_us))
