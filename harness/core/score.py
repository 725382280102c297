"""How the times of a problem's benchmarks make one score."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.core.problem import Case, Mean
from harness.core.result import CaseResult
from harness.core.statistics import OVERHEAD_SPREAD_US, RUN_SPREAD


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

    def interval(self, intervals: Sequence[tuple[float, float]]) -> tuple[float, float] | None:
        """The shapes of one run drift together, so their errors are added as if fully correlated."""
        low, high = (self.score(interval[side] for interval in intervals) for side in (0, 1))
        return (low, high) if low and high else None

    def shares(self, times_us: Sequence[float]) -> tuple[float, ...]:
        """Each time's influence: a 1% change in that time changes the score by this many percent."""
        if self.mean == "last":
            return tuple(float(place == len(times_us)) for place, _ in enumerate(times_us, 1))
        parts = [
            weight * (time_us if self.mean == "arithmetic" else 1)
            for weight, time_us in zip(self.weights, times_us, strict=True)
        ]
        return tuple(part / sum(parts) for part in parts)

    def spread_between_runs(self, times_us: Sequence[float]) -> float:
        """The score's relative spread. Each shape's event overhead varies independently."""
        pairs = zip(self.shares(times_us), times_us, strict=True)
        return max(
            RUN_SPREAD, math.hypot(*(OVERHEAD_SPREAD_US * share / time_us for share, time_us in pairs))
        )
