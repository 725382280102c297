"""Boards for a server: kept in memory, and ranked again in the background when the workspace changes.

A request only ever takes the last snapshot, so its time does not grow with the number of records.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from harness.board.boards import Board, Leaderboard, in_order
from harness.board.posed import posed_problems
from harness.board.reranking import Ranking, rerank
from harness.board.watched import WatchedProblem, change_times
from harness.schema.errors import HarnessError
from harness.schema.problem import Problem
from harness.store import competition, disqualified
from harness.store.origins import Origins
from harness.store.workspace import Store

T = TypeVar("T")
_POLL_S = 0.5
# How often every file is looked at, to find one that was edited in place.
_SWEEP_S = 60.0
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

    def fit(self, board: Board) -> bool:
        found = self.origins.find(board.problem, board.origin, board.variant)
        return board.competition == self.competition and board.current == (
            found if isinstance(found, Problem) else None
        )


class LiveBoards:
    def __init__(self, root: Path) -> None:
        self._store = Store(root)
        self._rules_stamp: object = None
        self._rules = _Rules(root)
        self._watched: dict[str, WatchedProblem] = {}
        self._rankings: dict[tuple[str, str | None], Ranking] = {}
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

    def refresh(self, *, everything: bool = False, only: Collection[str] | None = None) -> None:
        """Returns once the snapshots hold whatever was stored before the call, or `only` for those problems.

        Looking for changes costs a system call for each author of each problem.
        """
        with self._refreshing:
            self._update({None, *self._snapshots}, everything=everything, only=only)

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

    def _update(
        self, moments: set[str | None], *, everything: bool = False, only: Collection[str] | None = None
    ) -> None:
        self._read_rules(everything)
        self._read_entries(everything, only)
        rules, rankings, snapshots = self._rules, {}, {}
        for as_of in moments:
            boards: list[Board] = []
            for name in self._watched:
                rankings[name, as_of] = self._ranking(name, as_of)
                boards += rankings[name, as_of].boards
            leaderboard = Leaderboard(rules.competition, in_order(boards), (), as_of)
            snapshot, last = Snapshot(leaderboard, rules.problems), self._snapshots.get(as_of)
            snapshots[as_of] = last if last and last == snapshot else snapshot
        self._rankings, self._snapshots = rankings, snapshots

    def _read_rules(self, everything: bool) -> None:
        root = self._store.root
        settings = (root / competition.FILE, root / disqualified.FILE)
        stamp = change_times([*settings, *root.glob("problems/*"), *root.glob("problems/*/*")])
        if stamp == self._rules_stamp and not everything:
            return
        try:
            self._rules = _Rules(root)
        except HarnessError as error:
            # A slip in competition.toml must not take the site down.
            _log.error("%s The boards keep the settings that they had.", error)
        self._rules_stamp = stamp
        self._rankings = {
            key: it for key, it in self._rankings.items() if all(map(self._rules.fit, it.boards))
        }

    def _read_entries(self, everything: bool, only: Collection[str] | None) -> None:
        names = self._store.problem_names()
        for watched in filter(None, map(self._watched.get, names if only is None else only)):
            watched.read_all() if everything else watched.read_changes()
        self._watched = {name: self._watched.get(name) or WatchedProblem(self._store, name) for name in names}

    def _ranking(self, name: str, as_of: str | None) -> Ranking:
        watched, rules = self._watched[name], self._rules
        runs, sources = watched.handed_in_by(as_of)
        ranking = rerank(
            name, runs, sources, rules.origins, rules.competition, self._rankings.get((name, as_of))
        )
        for board in ranking.boards:
            # Worked out here, so that no request has to.
            _ = board.headline, board.by_author, board.history
        return ranking
