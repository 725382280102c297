"""Where things go in a chart, in percent, so that it fills any screen while its text keeps its size."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness.board.history import Attempt
from harness.board.rows import Row

# Beyond this many times the fastest, an entry runs off the chart, so that the leaders can be told apart.
_WIDEST_RATIO = 5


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


@dataclass(frozen=True)
class Bars:
    axis: Axis
    rows: Sequence[Row]


@dataclass(frozen=True)
class Timeline:
    axis: Axis
    dots: Sequence[tuple[float, Attempt]]
    leads: Sequence[tuple[float, Attempt]]
    floor_us: float | None


def bars(rows: Sequence[Row]) -> Bars | None:
    timed = [row for row in rows if row.interval_us and not row.stale]
    highs = [row.interval_us[1] for row in timed if row.interval_us]
    return Bars(_axis(highs, [row.floor_us or 0.0 for row in timed]), timed) if timed else None


def timeline(attempts: Sequence[Attempt], floor_us: float | None) -> Timeline | None:
    if not attempts:
        return None
    moments = [datetime.datetime.fromisoformat(it.submitted_at) for it in attempts]
    span = moments[-1] - moments[0]
    places = [round(3 + 94 * ((moment - moments[0]) / span), 2) if span else 3.0 for moment in moments]
    dots = list(zip(places, attempts, strict=True))
    leads = [(place, attempt) for place, attempt in dots if attempt.took_the_lead]
    axis = _axis([it.score_us for it in attempts], [floor_us or 0.0, leads[0][1].score_us])
    return Timeline(axis, dots, leads, floor_us)


def _axis(times_us: Sequence[float], always_shown_us: Sequence[float]) -> Axis:
    near = [value for value in times_us if value <= _WIDEST_RATIO * min(times_us)]
    return Axis.reaching(1.02 * max(*near, *always_shown_us))
