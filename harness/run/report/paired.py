"""Two groups, compared on the problems that both have. Each problem is one observation."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.score import Z_95, median_interval
from harness.run.batch.summary import THRESHOLDS, ProblemTally, Tally, speeds_are_unknown

# With fewer values, even their whole range holds the median less than 95% of the time.
_FEWEST_FOR_A_MEDIAN = 6


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Difference:
    first: str
    second: str
    shared_problems: int
    fast_p: dict[str, Estimate | None]
    """The second group's, minus the first's."""
    timed_problems: int
    speedup_ratio: Estimate | None
    """The median, over the problems that both have timed, of the second's speed-up over the first's."""


def difference(first: str, of_first: Tally, second: str, of_second: Tally) -> Difference:
    pairs = [
        (of_first.problems[key], it) for key, it in of_second.problems.items() if key in of_first.problems
    ]
    untimed = any(speeds_are_unknown(side) for side in zip(*pairs, strict=True))
    fast_p = {f"{p:g}": None if not pairs or (p and untimed) else _mean_gain(pairs, p) for p in THRESHOLDS}
    mean = statistics.geometric_mean
    ratios = [mean(b.speedups) / mean(a.speedups) for a, b in pairs if a.speedups and b.speedups]
    interval = median_interval(ratios) if len(ratios) >= _FEWEST_FOR_A_MEDIAN else None
    ratio = Estimate(statistics.median(ratios), interval) if ratios else None
    return Difference(first, second, len(pairs), fast_p, len(ratios), ratio)


def _mean_gain(pairs: Sequence[tuple[ProblemTally, ProblemTally]], p: float) -> Estimate:
    """Bonett and Price's interval, which adds one win for each side.

    Without those, a few problems that happen to agree would give an interval of no width.
    """
    gains = [b.faster_than[p] / b.jobs - a.faster_than[p] / a.jobs for a, b in pairs]
    padded = [*gains, 1.0, -1.0]
    centre = statistics.fmean(padded)
    margin = Z_95 * math.sqrt(statistics.fmean((it - centre) ** 2 for it in padded) / len(padded))
    return Estimate(statistics.fmean(gains), (max(centre - margin, -1.0), min(centre + margin, 1.0)))
