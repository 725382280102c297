"""Cross-checking the times that the worker reports, against each other and against the judge's own clocks.

Only a time that is too short is refused: another process on the card can make any time too long.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness.judge.rejection import Rejection, violation

_CLOCK_SLACK_US, _CLOCK_SLACK = 1.0, 0.02
# The blocker and fence kernels stamp the GPU's clock before and after a call. The time between the stamps is
# the event time, plus one kernel's exit and another's launch.
_STAMP_SLACK_US = 8.0
# If the blocker did not hold the GPU, the stamps also include the host's usual delay in launching the fence.
_UNBLOCKED_STAMP_SLACK_US = 100.0
_LEAST_SHARE_OF_OVERHEAD = 0.4
_LEAST_SHARE_OF_FLOOR = 0.4


@dataclass(frozen=True)
class Sample:
    """One call's time by CUDA events, by the trace, by the GPU's clock stamps and by the judge's clock."""

    event_us: float
    span_us: float
    stamped_us: float
    wall_us: float
    uses_side_stream: bool = False


def audit_clocks(
    samples: Sequence[Sample], spin: Sample, spin_us: float, *, blocked: bool, label: str
) -> None:
    """`spin` is the reading for a kernel that the judge made last `spin_us`, without telling the worker."""
    for sample in (*samples, spin):
        if not (math.isfinite(sample.event_us) and sample.event_us > 0):
            raise _implausible(label, f"an event time of {sample.event_us} us")
        if _shorter(sample.wall_us, sample.event_us):
            raise _implausible(label, "an event time longer than the whole call by the judge's clock")
    for clock, read_us in (
        ("events", spin.event_us),
        ("trace", spin.span_us),
        ("judge's clock", spin.wall_us),
    ):
        if _shorter(read_us + _CLOCK_SLACK_US, spin_us):
            raise _implausible(
                label, f"a kernel of {spin_us:g} us that read as {read_us:.1f} us by the {clock}"
            )
    event_us = statistics.median(sample.event_us for sample in samples)
    overhead_us = statistics.median(sample.event_us - sample.span_us for sample in samples)
    if any(sample.uses_side_stream for sample in samples):
        # A short kernel on an unjoined stream can end after the end event but before the fence, which the
        # trace audit misses. It shows as too small a gap between the event time and the trace's span.
        least_us = _LEAST_SHARE_OF_OVERHEAD * min(spin.event_us - spin.span_us, _STAMP_SLACK_US / 2)
        if overhead_us < least_us:
            message = f"The end event did not wait for the work on a side stream, on {label}."
            raise violation("untimed-work", message, "Join every side stream before you return.")
    if _shorter(event_us, event_us - overhead_us):
        raise _implausible(
            label, f"{event_us:.1f} us by events, but {event_us - overhead_us:.1f} us by the trace"
        )
    stamped_us = statistics.median(sample.stamped_us for sample in samples)
    if blocked and _shorter(event_us + _STAMP_SLACK_US, stamped_us):
        raise _implausible(
            label, f"{event_us:.1f} us by events, but {stamped_us:.1f} us by the GPU's own clock"
        )


def believable_us(sample: Sample, *, blocked: bool) -> float:
    """Without the blocker, a stalled host looks like a forger. So the time is raised, and not refused."""
    return sample.event_us if blocked else max(sample.event_us, sample.stamped_us - _UNBLOCKED_STAMP_SLACK_US)


def is_under_floor(median_us: float, floor_us: float) -> bool:
    return median_us < _LEAST_SHARE_OF_FLOOR * floor_us


def audit_against_floor(median_us: float, floor_us: float | None, label: str) -> None:
    if floor_us is not None and is_under_floor(median_us, floor_us):
        raise _implausible(label, f"{median_us:.1f} us, where the hardware needs about {floor_us:.1f} us")


def _shorter(time_us: float, than_us: float) -> bool:
    return time_us + _CLOCK_SLACK_US < than_us * (1 - _CLOCK_SLACK)


def _implausible(label: str, what: str) -> Rejection:
    return violation("implausible-time", f"The time on {label} cannot be right: {what}.")
