"""Subtracting what CUDA events add to a time. That is about 2.5 us, and differs a little in each process.

It is how much longer the events read than the trace. An entry could lengthen that gap, so it is limited by
the gap of empty windows: timed calls of a kernel that does nothing, made between the real ones.
"""

import math
from collections.abc import Sequence

# Honest calls' gaps lie within about 0.1 us of the empty windows'. Any more is the entry's own doing.
_MOST_OVER_EMPTY_US = 0.15
# An entry can slow or forge the empty windows too, but not those that the judge timed before its import.
_MOST_OVER_JUDGES_US = 0.35
# About the time of an empty kernel. A call that launches nothing counts as this, so that ratios stay finite.
_LEAST_US = 0.8


def overhead_of(
    empty_gaps_us: Sequence[float], call_gaps_us: Sequence[float], judges_us: float = math.inf
) -> float:
    """A gap is a window's event time less its time in the trace."""
    empty_us, calls_us = _usual(empty_gaps_us), _usual(call_gaps_us)
    most_us = min(empty_us + _MOST_OVER_EMPTY_US, judges_us + _MOST_OVER_JUDGES_US)
    # Written so that a forged NaN gives zero.
    return round(min(calls_us, most_us), 3) if empty_us > 0 and calls_us > 0 else 0.0


def _usual(gaps_us: Sequence[float]) -> float:
    """The mean of the middle half ignores outliers as a median does, but is finer than the clock's tick."""
    quarter = len(gaps_us) // 4
    middle = sorted(gaps_us)[quarter : len(gaps_us) - quarter]
    return sum(middle) / len(middle)


def less_overhead(event_us: float, overhead_us: float) -> float:
    return max(event_us - overhead_us, _LEAST_US)
