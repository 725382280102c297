"""The gate: the correctness check that a contest's CI runs on every change."""
