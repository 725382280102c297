"""Checking what the worker reports against the GPU's trace and the judge's own clock."""
