"""Medians, their confidence intervals, and the score."""

import math
import statistics
from collections.abc import Iterable, Sequence

_Z_95 = statistics.NormalDist().inv_cdf(0.975)


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """A 95% interval from order statistics, which assumes nothing about the distribution."""
    ordered = sorted(samples)
    outside = max(0, math.floor((len(ordered) - _Z_95 * math.sqrt(len(ordered))) / 2) - 1)
    return ordered[outside], ordered[-1 - outside]


def geometric_mean(values: Iterable[float | None]) -> float | None:
    """None unless every value is known and positive."""
    given = list(values)
    known = [value for value in given if value is not None and value > 0]
    return statistics.geometric_mean(known) if known and len(known) == len(given) else None


def geometric_interval(intervals: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The interval of a geometric mean. Shapes of one run drift together, so errors add in full."""
    lows, highs = zip(*intervals, strict=True)
    return statistics.geometric_mean(lows), statistics.geometric_mean(highs)
