"""Comparing the speed of two entries, whose timed calls are interleaved."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.score import Scoring, median_interval

# The same kernel's time differs by this fraction between two processes, however many samples each takes.
_PROCESS_SPREAD, _CPU_PROCESS_SPREAD = 0.005, 0.1
# What is left of the events' overhead differs between processes by the first of these. A difference that the
# trace does not show is put down to that too, up to the second. A larger one is the entry's own host time.
_LEAST_LUCK_US, _MOST_LUCK_US = 0.05, 0.6


@dataclass(frozen=True)
class Ratio:
    """The second entry's time over the first's."""

    label: str
    first_us: float
    second_us: float
    ratio: float
    interval: tuple[float, float]
    measurable: bool

    @property
    def second_is_faster(self) -> bool:
        return self.measurable and self.ratio < 1


@dataclass(frozen=True)
class Comparison:
    first: str
    second: str
    shapes: tuple[Ratio, ...]
    overall: Ratio


def paired_ratio(
    label: str,
    first_us: Sequence[float],
    second_us: Sequence[float],
    *,
    on_gpu: bool,
    overhead_gap_us: float = 0.0,
) -> Ratio:
    """Neighbouring samples are paired, so that a drifting clock cancels.

    `overhead_gap_us` is the part of the difference in event times that the traced kernels do not explain.
    """
    ratios = [second / first for first, second in zip(first_us, second_us, strict=True)]
    medians = statistics.median(first_us), statistics.median(second_us)
    luck_us = max(_LEAST_LUCK_US, min(abs(overhead_gap_us), _MOST_LUCK_US))
    spread = 1 + (_PROCESS_SPREAD + luck_us / min(medians) if on_gpu else _CPU_PROCESS_SPREAD)
    low, high = median_interval(ratios)
    return _ratio(label, *medians, statistics.median(ratios), (low / spread, high * spread))


def overall_ratio(shapes: Sequence[Ratio], scoring: Scoring | None = None, *, on_gpu: bool = False) -> Ratio:
    """The ratio of the two scores."""
    scoring = scoring or Scoring((1.0,) * len(shapes))
    first_us, second_us = (
        scoring.score(it.first_us for it in shapes),
        scoring.score(it.second_us for it in shapes),
    )
    of_ratios = Scoring(scoring.shares([it.first_us for it in shapes]), scoring.mean)
    ratio, interval = (
        of_ratios.score(it.ratio for it in shapes),
        of_ratios.interval([it.ratio for it in shapes], [it.interval for it in shapes], on_gpu=on_gpu),
    )
    assert first_us and second_us and ratio and interval
    # What differs between two processes may be common to all their shapes.
    low, high = (
        min(interval[0], ratio / (1 + _PROCESS_SPREAD)),
        max(interval[1], ratio * (1 + _PROCESS_SPREAD)),
    )
    return _ratio(scoring.name, first_us, second_us, ratio, (low, high))


def _ratio(
    label: str, first_us: float, second_us: float, ratio: float, interval: tuple[float, float]
) -> Ratio:
    return Ratio(label, first_us, second_us, ratio, interval, measurable=not interval[0] <= 1 <= interval[1])
