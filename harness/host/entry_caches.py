"""Keeping the entries' caches within a bound. The least recently used go first, and never one in use.

Beside each folder lies NAME.size, out of the entry's reach. Its users lock it, its time is that of the last
use, and it holds the folder's size. The file `total` holds their sum, so most evaluations list nothing.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from harness.host.cache import cache_root, cannot_write, entry_cache, entry_cache_path
from harness.process import disk, folder_tree
from harness.schema import limits

# Pruning well below the bound makes it rare.
_SHARE_KEPT = 0.8
# Even an empty folder has a cost, so that their number is bounded too.
_LEAST_BYTES = 256 << 10
_DIGITS = 20


def quota_bytes() -> int:
    return disk.size_setting("KH_DISK_GB", limits.DISK_BYTES)


def bound_bytes() -> int:
    return disk.size_setting("KH_CACHE_GB", limits.CACHE_BYTES)


class CacheInUse:
    """One entry's cache, safe from pruning until it is released or this process ends."""

    def __init__(self, source_sha256: str) -> None:
        self.folder = entry_cache_path(source_sha256)
        _account(0)
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            self._record = _lock(_record_of(self.folder), fcntl.LOCK_SH)
        except OSError as error:
            raise cannot_write(self.folder.parent, error) from None
        try:
            entry_cache(source_sha256)
        except BaseException:
            os.close(self._record)
            raise

    def release(self, *, discard: bool = False) -> None:
        size_bytes, files = _measure(self.folder)
        # Otherwise what many honest runs have left would add up to the quota.
        discard = discard or 2 * size_bytes > quota_bytes() or 2 * files > limits.FILES
        growth = 0
        with contextlib.suppress(OSError):
            recorded = _read(self._record) or 0
            _write(self._record, size_bytes)
            growth = size_bytes - recorded
        os.close(self._record)
        _account(growth - (_evict(self.folder) if discard else 0))


def _account(growth_bytes: int) -> None:
    entries = cache_root() / "entries"
    # If the disk cannot be written to, the evaluation itself says so.
    with contextlib.suppress(OSError), _locked(entries / "total", fcntl.LOCK_EX) as ledger:
        known = _read(ledger)
        total = max(0, (known or 0) + growth_bytes)
        if known is None or total > _bound_on(entries, total):
            total = _prune(entries)
        _write(ledger, total)


def _bound_on(entries: Path, total_bytes: int) -> int:
    """The caches take at most half of the room that the rest of the disk leaves them."""
    return min(bound_bytes(), (total_bytes + disk.free_bytes(entries)) // 2)


def _prune(entries: Path) -> int:
    """Returns the bytes that remain."""
    names = {name.removesuffix(".size") for name in os.listdir(entries)} - {"total"}
    caches = sorted((*_last_use_and_size(entries / name), name) for name in names)
    total = sum(size_bytes for _, size_bytes, _ in caches)
    if total > (bound := _bound_on(entries, total)):
        for _, size_bytes, name in caches:
            if total <= bound * _SHARE_KEPT:
                break
            total -= size_bytes if _evict(entries / name) else 0
    return total


def _last_use_and_size(folder: Path) -> tuple[float, int]:
    with contextlib.suppress(OSError, ValueError), open(_record_of(folder), "rb") as record:
        return os.fstat(record.fileno()).st_mtime, int(record.read())
    # An earlier release made it, or its first run has not ended.
    return 0.0, _measure(folder)[0]


def _evict(folder: Path) -> int:
    """Returns the bytes that it was down for, or 0 if it is in use."""
    record = _record_of(folder)
    with contextlib.suppress(OSError), _locked(record, fcntl.LOCK_EX | fcntl.LOCK_NB) as fd:
        size_bytes = _read(fd) or _LEAST_BYTES
        folder_tree.remove(folder)
        record.unlink()
        return size_bytes
    return 0


def _measure(folder: Path) -> tuple[int, int]:
    sizes = [folder_tree.bytes_used(facts) for facts in folder_tree.contents(folder)]
    return max(_LEAST_BYTES, sum(sizes)), len(sizes)


def _record_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.size")


def _lock(path: Path, operation: int) -> int:
    while True:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(fd, operation)
        except OSError:
            os.close(fd)
            raise
        # It may have been evicted while we waited.
        if os.fstat(fd).st_nlink:
            return fd
        os.close(fd)


@contextlib.contextmanager
def _locked(path: Path, operation: int) -> Iterator[int]:
    fd = _lock(path, operation)
    try:
        yield fd
    finally:
        os.close(fd)


def _read(fd: int) -> int | None:
    digits = os.pread(fd, _DIGITS, 0)
    return int(digits) if digits.isdigit() else None


def _write(fd: int, number: int) -> None:
    """In place and at a fixed width, which needs no room on a full disk."""
    os.pwrite(fd, b"%0*d" % (_DIGITS, number), 0)
