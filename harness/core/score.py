"""From samples to a score: a median's interval, the mean over a problem's benchmarks, and pooling runs."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.core.problem import Case, Mean
from harness.core.result import CaseResult

Z_95 = statistics.NormalDist().inv_cdf(0.975)


class Spread(NamedTuple):
    """The standard deviation of a time between fresh runs, which one run's samples cannot show."""

    relative: float
    each_shape_us: float
    """On short kernels this outweighs the relative part."""


SPREADS = {1: Spread(0.01, 0.15), 2: Spread(0.002, 0.032)}
"""By timing method. The first does not subtract the events' overhead, and is also the CPU's.

In the second, a median is a whole number of the events' ticks, and moves by about one between runs.
"""


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """A 95% interval from order statistics, which assumes nothing about the distribution."""
    ordered = sorted(samples)
    outside = max(0, math.floor((len(ordered) - Z_95 * math.sqrt(len(ordered))) / 2) - 1)
    return ordered[outside], ordered[-1 - outside]


def pooled_score(runs: Sequence[tuple[float, float, float]], spread: float) -> tuple[float, float, float]:
    """The score and its 95% interval, as (score, low, high), from those of several runs of one source.

    A run counts once however many samples it has, because all its samples share that run's bias.
    """
    count = len(runs)
    logs = [math.log(score) for score, _, _ in runs]
    centre = sum(logs) / count
    within = sum((math.log(high / low) / (2 * Z_95)) ** 2 for _, low, high in runs) / count
    observed = sum((value - centre) ** 2 for value in logs) / max(count - 1, 1)
    # A few runs can agree by chance, so the spread is never taken to be less than the known `spread`.
    margin = math.exp(Z_95 * math.sqrt(max(observed, spread**2 + within) / count))
    score = runs[0][0] if count == 1 else math.exp(centre)
    return score, score / margin, score * margin


@dataclass(frozen=True)
class Scoring:
    weights: tuple[float, ...]
    mean: Mean = "geometric"

    @classmethod
    def of(cls, cases: Iterable[Case | CaseResult], mean: Mean) -> "Scoring":
        """The figures passed to the methods must be in the same order as the benchmarks in `cases`."""
        return cls(tuple(case.weight for case in cases if case.kind == "benchmark"), mean)

    @property
    def name(self) -> str:
        if self.mean == "last":
            return "last"
        return f"{'weighted ' if len(set(self.weights)) > 1 else ''}{self.mean} mean"

    def score(self, figures: Iterable[float | None]) -> float | None:
        """None unless there is a figure for every benchmark, and those that count are known and positive."""
        given = list(figures)
        counted = given[-1:] if self.mean == "last" else given
        known = [figure for figure in counted if figure is not None and figure > 0]
        if not known or len(known) != len(counted) or len(given) != len(self.weights):
            return None
        if self.mean == "last":
            return known[0]
        if self.mean == "arithmetic":
            return statistics.fmean(known, self.weights)
        return math.exp(statistics.fmean(map(math.log, known), self.weights))

    def interval(
        self, centres: Sequence[float], intervals: Sequence[tuple[float, float]], *, on_gpu: bool
    ) -> tuple[float, float] | None:
        """On a GPU the shapes' errors are independent. On a CPU they drift together, and add up in full."""
        low, high = (self.score(interval[side] for interval in intervals) for side in (0, 1))
        if not (low and high and (centre := self.score(centres))):
            return None
        if on_gpu:
            shapes = list(zip(self.shares(centres), centres, intervals, strict=True))
            below, above = (
                math.hypot(*(share * math.log(ends[side] / it) for share, it, ends in shapes if share))
                for side in (0, 1)
            )
            low, high = max(low, centre / math.exp(below)), min(high, centre * math.exp(above))
        return low, high

    def shares(self, times_us: Sequence[float]) -> tuple[float, ...]:
        """Each time's influence: a 1% change in that time changes the score by this many percent."""
        if self.mean == "last":
            return tuple(float(place == len(times_us)) for place, _ in enumerate(times_us, 1))
        parts = [
            weight * (time_us if self.mean == "arithmetic" else 1)
            for weight, time_us in zip(self.weights, times_us, strict=True)
        ]
        return tuple(part / sum(parts) for part in parts)

    def spread_between_runs(self, times_us: Sequence[float], timing_method: int) -> float:
        """The score's relative spread. A record may name a method that this release does not know."""
        spread, pairs = (
            SPREADS.get(timing_method, SPREADS[1]),
            zip(self.shares(times_us), times_us, strict=True),
        )
        return max(spread.relative, math.hypot(*(spread.each_shape_us * share / it for share, it in pairs)))
