"""One problem's runs and sources, kept up to date by reading only the folders and files that changed."""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

from harness.board.file_cache import file_stamp
from harness.board.freeze import Sources, handed_in_by
from harness.board.runs import Run, read_runs, source_hash_of, source_hashes, summarise_record
from harness.store.entry_forms import entry_name
from harness.store.names import name_of_part, path_part
from harness.store.workspace import Store

# Two changes within one tick of the file system's clock leave the same time.
_TICK_NS = 20_000_000


class WatchedProblem:
    """A folder's time shows that a file came or went. Only `read_all` finds one that was edited in place.

    `runs` and `sources` are replaced when they change, and never modified.
    """

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._authors, self._devices = (
            store.root / it / path_part(name) for it in ("submissions", "leaderboard")
        )
        self._times: dict[str, object] = {}
        self._hashes: dict[str, tuple[int, str]] = {}
        self._record_files: set[str] = set()
        self.runs: list[Run] = []
        self.sources: Sources = {}
        self._frozen: tuple[object, tuple[list[Run], Sources]] = (None, ([], {}))
        self.read_all()

    def handed_in_by(self, moment: str | None) -> tuple[list[Run], Sources]:
        if moment is None:
            return self.runs, self.sources
        if self._frozen[0] != (key := (moment, self.runs, self.sources)):
            self._frozen = key, handed_in_by(*key)
        return self._frozen[1]

    def read_all(self) -> None:
        times = change_times([*_children(self._authors), *_children(self._devices)])
        # A record is written before its source, so in this order no source is seen without its record.
        sources = source_hashes(self._store, self._name)
        runs = list(map(_without_message, read_runs(self._store, self._name)[0]))
        self.sources = self.sources if sources == self.sources else sources
        self.runs = self.runs if runs == self.runs else runs
        self._times, self._record_files = times, {run.path for run in runs}

    def read_changes(self) -> None:
        authors = change_times(_children(self._authors))
        for folder in filter(lambda it: authors[it] != self._times.get(it), authors):
            self._read_author(folder)
        devices = change_times(_children(self._devices))
        if self._times.keys() - authors.keys() - devices.keys():
            return self.read_all()
        if any(devices[it] != self._times.get(it) for it in devices):
            files = {path for it in devices for path in _children(it) if path.endswith(".json")}
            if not self._record_files <= files:
                return self.read_all()
            self._read_records(files - self._record_files)
        self._times = authors | devices
        return None

    def _read_author(self, folder: str) -> None:
        author = name_of_part(os.path.basename(folder))
        sources = {key: sha256 for key, sha256 in self.sources.items() if key[0] != author}
        for path in sorted(_children(folder)):
            with contextlib.suppress(OSError):
                if (name := entry_name(path)) is not None:
                    stamp = file_stamp(path)[0]
                    if self._hashes.get(path, (None,))[0] != stamp:
                        self._hashes[path] = stamp, source_hash_of(path)
                    sources[author, name] = self._hashes[path][1]
        self.sources = self.sources if sources == self.sources else sources

    def _read_records(self, paths: Iterable[str]) -> None:
        added = []
        for path in sorted(paths):
            # One that cannot be read may be half copied, so it is tried again at the next change.
            with contextlib.suppress(OSError):
                if os.path.isfile(path) and isinstance(fields := summarise_record(self._name, path), list):
                    added.append(_without_message(Run(path, *fields)))
                    self._record_files.add(path)
        if added:
            self.runs = sorted([*self.runs, *added], key=lambda run: run.created_at)


def change_times(paths: Iterable[str | Path]) -> dict[str, object]:
    """A path's value equals a later one only if it has not changed in between."""
    settled_before = time.time_ns() - _TICK_NS
    times: dict[str, object] = {}
    for path in paths:
        with contextlib.suppress(OSError):
            changed_ns = os.stat(path).st_ctime_ns
            times[str(path)] = object() if settled_before < changed_ns <= time.time_ns() else changed_ns
    return times


def _without_message(run: Run) -> Run:
    return run._replace(failure="") if run.failure else run


def _children(folder: str | Path) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except (FileNotFoundError, NotADirectoryError):
        return []
