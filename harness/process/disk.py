"""The real state of a disk, which no entry's word is taken for."""

import math
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.schema.errors import UsageError

FULL_BYTES = 1 << 20
TIGHT_BYTES = 256 << 20
"""A compiler that runs out of room deletes its temporary files, so the disk is no longer quite full."""
COMPLAINT = re.compile("No space left|Disk quota exceeded|Read-only file system", re.IGNORECASE)
_FEWEST_INODES = 16
_UNBOUNDED = 1 << 62


def free_bytes(folder: str | Path) -> int:
    facts = os.statvfs(folder)
    # A file system that has no fixed number of inodes, or of blocks, gives their total as zero.
    if facts.f_files and facts.f_favail < _FEWEST_INODES:
        return 0
    return facts.f_bavail * facts.f_frsize if facts.f_blocks else _UNBOUNDED


def trouble(folders: Iterable[str], needed_bytes: int, least_free: Mapping[str, int]) -> str | None:
    """Why one of the folders cannot take that much, or could not when `least_free` was seen."""
    for folder in folders:
        try:
            free = min(free_bytes(folder), least_free.get(folder, _UNBOUNDED))
            if free < needed_bytes:
                return f"The disk that holds {folder} is full: {free >> 20} MiB was left"
            # Only a write shows a read-only disk, or a user's quota.
            with tempfile.TemporaryFile(dir=folder) as probe:
                os.posix_fallocate(probe.fileno(), 0, needed_bytes)
        except OSError as error:
            return f"Cannot write to {folder}: {error.strerror}"
    return None


def size_setting(variable: str, default_bytes: int) -> int:
    """An environment variable that is given in GB, as bytes."""
    if not (text := os.environ.get(variable)):
        return default_bytes
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not 0 < gigabytes < 1e9:
        raise UsageError(f"{variable} is '{text}'. Use a number of GB above 0.")
    return int(gigabytes * 2**30)
