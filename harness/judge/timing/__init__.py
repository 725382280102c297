"""Timing an entry, its reference and the floor, with the GPU held alone."""
