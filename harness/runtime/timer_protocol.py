"""Names and places that the timer writes and the judge reads."""

EVICT, GATE, FENCE, SPIN = "kh_evict", "kh_gate", "kh_fence", "kh_spin"

# 64-bit words at the start of the shared buffer.
GATE_WORD, FENCE_WORD, SPIN_WORD = 0, 1, 2
CONTROL_BYTES = 4096

GATE_CAP_US = 50_000
"""An entry that synchronises cannot open the gate, and waits this long instead."""
