"""What the timer and the judge agree on: names, places, and when the blocker has done its job."""

from collections.abc import Sequence

EVICT, BLOCKER, FENCE, SPIN = "kh_evict", "kh_blocker", "kh_fence", "kh_spin"

# 64-bit words at the start of the shared buffer.
BLOCKER_WORD, FENCE_WORD, SPIN_WORD, GO_WORD = 0, 1, 2, 3
CONTROL_BYTES = 4096

ARENA_SPARE_BYTES = 512 << 20
"""The end of a sustained run's arena, from which torch takes the memory for tensors of up to 1 MB."""

BLOCKER_CAP_US = 50_000
"""The blocker gives up after this long. An entry that waits for the GPU would otherwise wait for ever."""
BLOCKER_TRIES = 3
"""Another process that leaves the card can stall a launch, so one expired blocker proves nothing."""
LONG_CALL_US = 2 * BLOCKER_CAP_US
"""Neither host time nor a stall matters beside a call this long, so one warm-up and one sample will do."""


def has_host_time(blocker_expired: Sequence[bool], *, blocked: bool) -> bool:
    """Whether the median of these samples includes host time."""
    return not blocked or 2 * sum(blocker_expired) >= len(blocker_expired)
