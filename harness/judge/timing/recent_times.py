"""Times that do not depend on the entry. One judge measures each, and the others on its device reuse it."""

import contextlib
import hashlib
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from harness.host.atomic_file import write_atomically
from harness.host.cache import cache_root
from harness.judge.context import Context

# A card's speed drifts over a long batch.
_KEPT_S = 120.0
# The fork server imports this module, so this is shared by its judges: one device, and the same libraries.
_FAMILY = secrets.token_hex(8)


@dataclass(frozen=True)
class Measured:
    event_us: float
    kernel_us: float | None = None
    bound: Literal["memory", "arithmetic"] = "memory"
    overhead_us: float = 0.0


def recall_or_measure(context: Context, key: object, measure: Callable[[], Measured]) -> Measured:
    """`measure` has the GPU to itself."""
    file = cache_root() / "times" / hashlib.sha256(repr((_FAMILY, key)).encode()).hexdigest()
    if known := _recall(file):
        return known
    with context.lock.exclusive():
        # Another judge may have measured it while this one waited.
        if not (known := _recall(file)):
            write_atomically(file, msgspec.json.encode(known := measure()))
    for other in file.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if not _is_recent(other):
                other.unlink()
    return known


def _recall(file: Path) -> Measured | None:
    with contextlib.suppress(FileNotFoundError):
        if _is_recent(file):
            return msgspec.json.decode(file.read_bytes(), type=Measured)
    return None


def _is_recent(file: Path) -> bool:
    return time.time() - file.stat().st_mtime < _KEPT_S
