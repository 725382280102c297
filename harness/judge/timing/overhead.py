"""Subtracting what CUDA events add to a time. That is about 2.5 us, and differs a little in each process.

It is measured on empty windows: timed calls of a kernel that does nothing, made between the real ones.
"""

import statistics
from collections.abc import Sequence

# An entry may be able to slow the empty windows, so its time never goes further than this below the trace's.
_MOST_UNDER_TRACE_US = 0.15
# About the time of an empty kernel. A call that launches nothing counts as this, so that ratios stay finite.
_LEAST_US = 0.8


def overhead_of(empty_gaps_us: Sequence[float], call_gaps_us: Sequence[float]) -> float:
    """A gap is a window's event time less its time in the trace."""
    # The mean of the middle half ignores outliers as a median does, but is finer than the clock's tick.
    quarter = len(empty_gaps_us) // 4
    usual_us = statistics.fmean(sorted(empty_gaps_us)[quarter : len(empty_gaps_us) - quarter])
    return round(min(usual_us, statistics.median(call_gaps_us) + _MOST_UNDER_TRACE_US), 3)


def less_overhead(event_us: float, overhead_us: float) -> float:
    return max(event_us - overhead_us, _LEAST_US)
