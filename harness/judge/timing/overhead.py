"""Subtracting what CUDA events add to a time. That is about 2.5 us, and differs a little in each process.

It is measured on empty windows: timed calls of a kernel that does nothing, made between the real ones.
"""

import math
import statistics
from collections.abc import Sequence

# An entry can slow or forge the empty windows. So its overhead may exceed the judge's own by only this much,
# and may take its time only this far below the trace's.
_MOST_OVER_JUDGES_US, _MOST_UNDER_TRACE_US = 0.35, 0.15
# About the time of an empty kernel. A call that launches nothing counts as this, so that ratios stay finite.
_LEAST_US = 0.8


def overhead_of(
    empty_gaps_us: Sequence[float], call_gaps_us: Sequence[float], judges_us: float = math.inf
) -> float:
    """A gap is a window's event time less its time in the trace."""
    # The mean of the middle half ignores outliers as a median does, but is finer than the clock's tick.
    quarter = len(empty_gaps_us) // 4
    middle = sorted(empty_gaps_us)[quarter : len(empty_gaps_us) - quarter]
    usual_us = sum(middle) / len(middle)
    most_us = min(judges_us + _MOST_OVER_JUDGES_US, statistics.median(call_gaps_us) + _MOST_UNDER_TRACE_US)
    # Written so that a forged NaN gives zero.
    return round(min(usual_us, most_us), 3) if usual_us > 0 else 0.0


def less_overhead(event_us: float, overhead_us: float) -> float:
    return max(event_us - overhead_us, _LEAST_US)
