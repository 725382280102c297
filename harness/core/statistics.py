"""Medians, their confidence intervals, and the score."""

import math
import statistics
from collections.abc import Sequence

Z_95 = statistics.NormalDist().inv_cdf(0.975)
RUN_SPREAD = 0.01
"""The relative standard deviation of a score between fresh runs. One run's samples cannot show it."""
OVERHEAD_SPREAD_US = 0.15
"""The standard deviation between runs of CUDA events' overhead. On short kernels it outweighs RUN_SPREAD."""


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
