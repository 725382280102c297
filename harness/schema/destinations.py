"""The outputs that are handed to an entry that does not allocate its own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Destinations:
    tensors: tuple[tuple[str, tuple[int, ...]], ...]
    """Each one's dtype and shape."""
    is_tuple: bool = False
    zeroed: bool = False
    """They hold zeros, for a kernel that adds into them, and otherwise NaNs."""
