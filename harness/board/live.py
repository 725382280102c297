"""Boards for a server: kept in memory, and ranked again in the background when the workspace changes.

A request only ever takes the last snapshot, so its time does not grow with the number of records.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from harness.board.boards import Board, Leaderboard, in_order, problem_boards
from harness.board.freeze import Sources, handed_in_by
from harness.board.posed import posed_problems
from harness.board.runs import Run, read_runs, source_hashes
from harness.schema.errors import HarnessError
from harness.schema.problem import Problem
from harness.store import competition, disqualified
from harness.store.names import path_part
from harness.store.origins import Origins
from harness.store.workspace import Store

T = TypeVar("T")
_POLL_S = 0.5
# A folder's time shows that a file came or went, but not that one was edited in place.
_SWEEP_S = 60.0
# Two changes within one tick of the file system's clock leave the same time.
_TICK_NS = 20_000_000
_MOST_CACHED = 256
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    leaderboard: Leaderboard
    """Fit for anybody to see: it has no warnings, and no failure's message, which can quote a hidden case."""
    problems: dict[str, Problem]
    _cached: dict[Hashable, Any] = field(default_factory=dict, compare=False, repr=False)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps something that was worked out from this snapshot, for as long as it is the current one."""
        value: T = self._cached[key] if key in self._cached else make()
        if len(self._cached) < _MOST_CACHED:
            self._cached[key] = value
        return value


class _Rules:
    """What all problems' boards depend on."""

    def __init__(self, root: Path) -> None:
        self.competition = competition.read_competition(root)
        self.origins = Origins(root)
        self.problems = posed_problems(root, self.competition)


@dataclass
class _Entered:
    """One problem's files, and its boards as of each time that was asked for."""

    stamp: object
    runs: list[Run]
    sources: Sources
    boards: dict[str | None, list[Board]] = field(default_factory=dict)


class LiveBoards:
    def __init__(self, root: Path) -> None:
        self._store = Store(root)
        self._rules_stamp: object = None
        self._rules = _Rules(root)
        self._entered: dict[str, _Entered] = {}
        self._snapshots: dict[str | None, Snapshot] = {}
        self._refreshing, self._closed = threading.Lock(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="live boards", daemon=True)

    def start(self) -> None:
        self.refresh()
        self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        if self._watcher.is_alive():
            self._watcher.join()

    def current(self, as_of: str | None = None) -> Snapshot:
        """Waits only the first time that it is asked for `as_of`."""
        if snapshot := self._snapshots.get(as_of):
            return snapshot
        with self._refreshing:
            # A contest has one freeze, so the boards of any other time are dropped.
            self._update({None, as_of})
            return self._snapshots[as_of]

    def refresh(self, *, everything: bool = False) -> None:
        """Returns once the snapshots hold whatever was stored before the call."""
        with self._refreshing:
            self._rules_stamp = None if everything else self._rules_stamp
            self._update({None, *self._snapshots})

    def _watch(self) -> None:
        swept, complaint, rest_s = time.monotonic(), "", _POLL_S
        while not self._closed.wait(rest_s):
            started, started_cpu = time.monotonic(), time.thread_time()
            sweep = started - swept > _SWEEP_S
            swept = started if sweep else swept
            try:
                self.refresh(everything=sweep)
                complaint = ""
            except Exception as error:
                # The last snapshot stays up, and a lasting fault is logged once.
                if str(error) != complaint:
                    _log.exception("The boards are not being updated")
                complaint = str(error)
            # Ranking holds the interpreter's lock, so requests are left nine tenths of the time.
            rest_s = max(_POLL_S, 9 * (time.thread_time() - started_cpu))

    def _update(self, moments: set[str | None]) -> None:
        root = self._store.root
        settings = (root / competition.FILE, root / disqualified.FILE)
        stamp = _stamp([*settings, *root.glob("problems/*"), *root.glob("problems/*/*")])
        if stamp == self._rules_stamp:
            rules, known = self._rules, self._entered
        else:
            rules, known = self._reloaded_rules(), {}
        entered = {name: self._read(name, known.get(name)) for name in self._store.problem_names()}
        same = rules is self._rules and entered.keys() == known.keys()
        same = same and all(entered[name] is known[name] for name in entered)
        snapshots = {}
        for as_of in sorted(moments, key=bool):
            if same and as_of in self._snapshots:
                snapshots[as_of] = self._snapshots[as_of]
                continue
            boards = [
                board
                for name, now in entered.items()
                for board in _boards(name, now, known.get(name), rules, as_of)
            ]
            leaderboard = Leaderboard(rules.competition, in_order(boards), (), as_of)
            snapshots[as_of] = Snapshot(leaderboard, rules.problems)
        self._rules_stamp, self._rules, self._entered, self._snapshots = stamp, rules, entered, snapshots

    def _reloaded_rules(self) -> _Rules:
        try:
            return _Rules(self._store.root)
        except HarnessError as error:
            # A slip in competition.toml must not take the site down.
            _log.error("%s The boards keep the settings that they had.", error)
            return self._rules

    def _read(self, name: str, known: _Entered | None) -> _Entered:
        folders = [self._store.root / top / path_part(name) for top in ("leaderboard", "submissions")]
        stamp = _stamp([*folders, *(path for folder in folders for path in _children(folder))])
        if known and known.stamp == stamp:
            return known
        runs = [run._replace(failure="") if run.failure else run for run in read_runs(self._store, name)[0]]
        sources = source_hashes(self._store, name)
        if known and (known.runs, known.sources) == (runs, sources):
            known.stamp = stamp
            return known
        return _Entered(stamp, runs, sources)


def _boards(
    name: str, now: _Entered, before: _Entered | None, rules: _Rules, as_of: str | None
) -> list[Board]:
    if as_of not in now.boards:
        runs, sources = handed_in_by(as_of, now.runs, now.sources) if as_of else (now.runs, now.sources)
        if (
            as_of
            and before
            and as_of in before.boards
            and handed_in_by(as_of, before.runs, before.sources) == (runs, sources)
        ):
            return now.boards.setdefault(as_of, before.boards[as_of])
        now.boards[as_of] = problem_boards(name, runs, sources, rules.origins, rules.competition, [])
        for board in now.boards[as_of]:
            # Worked out here, so that no request has to.
            _ = board.headline, board.by_author, board.history
    return now.boards[as_of]


def _children(folder: Path) -> Sequence[str]:
    return [f"{folder}/{name}" for name in os.listdir(folder)] if folder.is_dir() else ()


def _stamp(paths: Iterable[str | Path]) -> object:
    """Equal to a later stamp only if none of the paths has changed in between."""
    settled_before = time.time_ns() - _TICK_NS
    times = {}
    for path in paths:
        try:
            times[path] = os.stat(path).st_ctime_ns
        except OSError:
            continue
    return object() if any(settled_before < it < time.time_ns() for it in times.values()) else times
