"""Cached summaries of a problem's entry files or record files, recomputed only when a file changes.

The summaries are also saved outside the workspace, for the next process. That copy is safe to delete.
"""

import contextlib
import hashlib
import json
import os
import stat
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from harness.contest.store.workspace import children
from harness.core.errors import HarnessError
from harness.core.result import SCHEMA
from harness.host.atomic_file import write_atomically
from harness.host.cache import cache_root

VERSION = 8
"""Increase this when the saved summaries, or the checks that produce them, change."""
# File times are coarse, so a file newer than this could change again and keep the same times.
SETTLED_NS = 2_000_000_000
T = TypeVar("T", bound=tuple[Any, ...])
_UNSEEN: list[Any] = [None, {}]


class Summaries(Generic[T]):
    """`summarise` gives a `kind`, a named tuple of JSON values, or why the file cannot be used."""

    def __init__(
        self,
        folder: Path,
        wanted: Callable[[str], object],
        summarise: Callable[[str], T | str],
        kind: type[T],
    ) -> None:
        self._folder, self._wanted, self._summarise = folder, wanted, summarise
        identity = os.fsencode(f"{os.path.realpath(folder)}\n{folder}")
        self._saved = cache_root() / "boards" / f"{hashlib.sha256(identity).hexdigest()[:32]}.json"
        self._folders = self._on_disk = _load(self._saved, kind)
        self._is_new = True

    def changed(self, *, everything: bool, may_be_replaced: bool) -> list[tuple[str, T | str]] | None:
        """Each path and its summary, or None if unchanged. Only `everything` detects in-place edits."""
        folders: dict[str, list[Any]] = {}
        before, is_changed = self._folders, self._is_new
        for folder in (it.path for it in children(self._folder)):
            now, last = stamp(folder, deep=False), before.get(folder, _UNSEEN)
            files = known = last[1]
            if everything or now is None or now != last[0]:
                paths = (it.path for it in children(folder) if self._wanted(it.path))
                look_again = everything or may_be_replaced
                files = {path: self._read(path, known.get(path), look_again) for path in paths}
            folders[folder], is_changed = [now, files], is_changed or (files is not known and files != known)
        if everything and folders != self._on_disk:
            body = json.dumps(folders, separators=(",", ":")).encode()
            with contextlib.suppress(HarnessError):
                write_atomically(self._saved, _heading(body) + b"\n" + body)
                self._on_disk = folders
        self._folders, self._is_new = folders, False
        if not is_changed and folders.keys() == before.keys():
            return None
        return [(path, item[1]) for _, files in folders.values() for path, item in files.items()]

    def _read(self, path: str, known: list[Any] | None, look_again: bool) -> list[Any]:
        # A good summary is reused, but an unreadable file is retried, since it may have been half copied.
        if known and isinstance(known[1], tuple) and not look_again:
            return known
        now = stamp(path)
        if known and now is not None and known[0] == now:
            return known
        try:
            # Opening a pipe would wait for ever.
            is_plain = stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFREG, stat.S_IFDIR)
            return [now, self._summarise(path) if is_plain else "it is not a file"]
        except OSError as error:
            return [None, str(error.strerror)]


def stamp(path: str | Path, *, deep: bool = True) -> int | None:
    """A hash that changes with the file or, if `deep`, with anything in the folder. None if unsure."""
    try:
        found = [os.stat(path)]
        for folder, folders, files in os.walk(path) if deep and stat.S_ISDIR(found[0].st_mode) else ():
            found += (os.lstat(os.path.join(folder, name)) for name in (*folders, *files))
    except OSError:
        return None
    # The change time is included because tools such as `cp -p` can restore a modification time.
    facts = tuple((it.st_ctime_ns, it.st_size, it.st_mtime_ns, it.st_ino) for it in found)
    return None if abs(time.time_ns() - max(facts)[0]) < SETTLED_NS else hash(facts)


def _heading(body: bytes) -> bytes:
    return f"{VERSION} {SCHEMA} {zlib.crc32(body)}".encode()


def _load(place: Path, kind: type[T]) -> dict[str, list[Any]]:
    try:
        heading, _, body = place.read_bytes().partition(b"\n")
    except OSError:
        return {}
    folders = dict(json.loads(body)) if heading == _heading(body) else {}
    for item in (it for _, files in folders.values() for it in files.values() if isinstance(it[1], list)):
        item[1] = kind(*item[1])
    return folders
