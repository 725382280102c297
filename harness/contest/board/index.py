"""A workspace's contest and boards, kept up to date by reading only what changed.

A command reads them once. A server keeps watching, and a request only ever takes the last snapshot, so its
time does not grow with the number of records.
"""

import dataclasses
import functools
import logging
import math
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from harness.contest.board.boards import (
    Board,
    Leaderboard,
    in_order,
    is_chosen,
    problem_boards,
    warnings_about,
)
from harness.contest.board.runs import Run, Source, Sources, handed_in_by, summarise_record, summarise_source
from harness.contest.board.summaries import Summaries, stamp
from harness.contest.store import competition, disqualified
from harness.contest.store.contest import Contest, read_contest
from harness.contest.store.entry_forms import entry_name
from harness.contest.store.names import path_part
from harness.contest.store.strays import stray_warnings
from harness.contest.store.workspace import Store
from harness.core.problem import Problem
from harness.core.timestamps import now

T = TypeVar("T")
_POLL_S = 0.5
# How often every file is looked at, to find one that was edited in place.
_SWEEP_S = 60.0
_MOST_CACHED = 256
# Ranking and drawing hold the interpreter's lock, so a rest after each leaves requests 95% of the time.
_REST_RATIO, _LONGEST_REST_S = 19, 2.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    leaderboard: Leaderboard
    problems: dict[str, Problem]
    _cached: dict[Hashable, Any] = field(default_factory=dict, compare=False, repr=False)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps something that was worked out from this snapshot, for as long as it is the current one."""
        value: T = self._cached[key] if key in self._cached else make()
        if len(self._cached) < _MOST_CACHED:
            self._cached[key] = value
        return value


@dataclass
class _Ranking:
    """One problem's boards under one contest, and what they were made from."""

    contest: Contest
    is_past_deadline: bool
    files: object = None
    shown: object = None
    boards: list[Board] = field(default_factory=list)
    by_author: dict[str, Any] = field(default_factory=dict)


class _ProblemIndex:
    def __init__(self, root: Path, name: str, public: bool) -> None:
        self._name, self._public, part = name, public, path_part(name)
        self._entries = Summaries(root / "submissions" / part, entry_name, summarise_source, Source)
        summarise = functools.partial(summarise_record, name)
        self._records = Summaries(
            root / "leaderboard" / part, lambda it: it.endswith(".json"), summarise, Run
        )
        self.runs: list[Run] = []
        self.sources: Sources = {}
        self.skipped: list[str] = []
        self._rankings: dict[bool, _Ranking] = {}
        self.read(everything=True)

    def read(self, *, everything: bool) -> None:
        # A record is written before its source, so in this order no source is seen without its record.
        if (stored := self._entries.changed(everything=everything, may_be_replaced=True)) is not None:
            self.sources = {(it.author, it.name): it.sha256 for _, it in stored if isinstance(it, Source)}
        if (found := self._records.changed(everything=everything, may_be_replaced=False)) is not None:
            runs = sorted((it for _, it in found if isinstance(it, Run)), key=lambda run: run.created_at)
            self.runs = [run._replace(failure="") if run.failure and self._public else run for run in runs]
            self.skipped = [f"Skipped {path}: {it}." for path, it in found if isinstance(it, str)]

    def boards(self, contest: Contest, frozen: bool) -> list[Board]:
        """The same objects for as long as what they show is the same, since they hold their drawings."""
        last, is_past_deadline = self._rankings.get(frozen), contest.competition.is_past_deadline()
        if last is None or last.contest is not contest or last.is_past_deadline != is_past_deadline:
            last = self._rankings[frozen] = _Ranking(contest, is_past_deadline)
        if last.files != (files := (self.runs, self.sources)):
            shown = handed_in_by(str(contest.competition.freeze), *files) if frozen else files
            if shown != last.shown:
                last.boards = problem_boards(self._name, *shown, contest, last.by_author)
            last.files, last.shown = files, shown
        return last.boards


class BoardIndex:
    """A `public` one holds no failure's message, since that can quote a hidden case or a source."""

    def __init__(self, root: Path, only: str | None = None, *, public: bool = False) -> None:
        self._root, self._only, self._public = root, only, public
        self._seen_at, self._settings, self._problem_stamps = now(), self._read_settings(), self._stamps()
        self._contest = read_contest(root)
        self._problems: dict[str, _ProblemIndex] = {}
        self._snapshots: dict[bool, Snapshot] = {}
        self._refreshing, self._resting, self._closed = threading.Lock(), threading.Lock(), threading.Event()
        self._caught_up_at = self._rested_at = -math.inf
        self._on_change: Callable[[Contest], None] = lambda contest: None
        self._prepare: Callable[[Snapshot], None] = lambda snapshot: None
        self._rank(everything=False)

    @property
    def contest(self) -> Contest:
        """An edit of a settings file counts at once, and one of a problem from the next refresh."""
        if self._read_settings() != self._settings:
            self.refresh()
        return self._contest

    def snapshot(self, *, frozen: bool = False) -> Snapshot:
        snapshots = self._snapshots
        return snapshots.get(frozen) or snapshots[False]

    def read(self, problem: str) -> tuple[list[Run], Sources, list[Board]]:
        """A problem's runs, with those that do not count, its sources and its boards, as they are now."""
        with self._refreshing:
            found = self._read_problem(problem, everything=False)
            return found.runs, found.sources, found.boards(self._contest, frozen=False)

    def sources(self, problem: str) -> Sources:
        """As of the last refresh."""
        found = self._problems.get(problem)
        return found.sources if found else {}

    def warnings(self) -> list[str]:
        """For the organiser alone."""
        skipped = (warning for problem in self._problems.values() for warning in problem.skipped)
        about = warnings_about(self._contest, self.snapshot().leaderboard.boards)
        return list(dict.fromkeys([*about, *skipped]))

    def refresh(self, *, everything: bool = False) -> None:
        """Returns once the snapshots hold whatever was stored before the call."""
        with self._refreshing:
            moment, settings, stamps = now(), self._read_settings(), self._stamps()
            if everything or None in stamps or (settings, stamps) != (self._settings, self._problem_stamps):
                contest = read_contest(self._root, self._contest, self._seen_at)
                if contest != self._contest or not self._contest.problems.same_as(contest.problems):
                    self._contest = contest
                    self._on_change(contest)
            self._rank(everything=everything)
            self._seen_at, self._settings, self._problem_stamps = moment, settings, stamps

    def catch_up(self, *, everything: bool = False) -> None:
        """As `refresh`, but after a rest. So the more records arrive, the more of them share one ranking."""
        asked_at = time.monotonic()
        with self._resting:
            if everything or self._caught_up_at < asked_at:
                self._closed.wait(self._rested_at - time.monotonic())
                started, started_cpu = time.monotonic(), time.thread_time()
                self.refresh(everything=everything)
                rest_s = min(_REST_RATIO * (time.thread_time() - started_cpu), _LONGEST_REST_S)
                self._caught_up_at, self._rested_at = started, time.monotonic() + rest_s

    def watch(self, on_change: Callable[[Contest], None], prepare: Callable[[Snapshot], None]) -> None:
        """Refreshes in the background until `close`.

        `on_change` is given this contest and each new one. `prepare` is given the snapshot that the public
        sees, and each new one before anybody else can have it.
        """
        self._on_change, self._prepare = on_change, prepare
        on_change(self._contest)
        prepare(self.snapshot(frozen=self._contest.is_frozen(now())))
        threading.Thread(target=self._watch, name="board index", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        swept, complaint = time.monotonic(), ""
        while not self._closed.wait(_POLL_S):
            if sweep := time.monotonic() - swept > _SWEEP_S:
                swept = time.monotonic()
            try:
                self.catch_up(everything=sweep)
                complaint = ""
            except Exception as error:
                # The last snapshot stays up, and a lasting fault is logged once.
                if str(error) != complaint:
                    _log.exception("The boards are not being updated")
                complaint = str(error)

    def _read_problem(self, name: str, *, everything: bool) -> _ProblemIndex:
        if known := self._problems.get(name):
            known.read(everything=everything)
        return known or _ProblemIndex(self._root, name, self._public)

    def _rank(self, *, everything: bool) -> None:
        names = (name for name in Store(self._root).problem_names() if is_chosen(name, self._only))
        self._problems = {name: self._read_problem(name, everything=everything) for name in names}
        contest, snapshots = self._contest, {}
        for frozen in (False, True) if contest.competition.freeze and self._public else (False,):
            boards = [board for it in self._problems.values() for board in it.boards(contest, frozen)]
            as_of = contest.competition.freeze if frozen else None
            leaderboard = Leaderboard(contest.competition, in_order(boards, contest.competition), (), as_of)
            snapshot = Snapshot(leaderboard, contest.problems.offered if self._public else {})
            last = self._snapshots.get(frozen, snapshot)
            snapshots[frozen] = last if last.problems is snapshot.problems and last == snapshot else snapshot
        self._prepare(snapshots[self._public and contest.is_frozen(now())])
        self._snapshots = snapshots

    def _read_settings(self) -> list[bytes | None]:
        """The files are small, and their times are too coarse to show every edit."""
        return [_contents(self._root / name) for name in (competition.FILE, disqualified.FILE)]

    def _stamps(self) -> list[int | None]:
        paths = (*self._root.glob("problems/*"), *self._root.glob("problems/*/*"))
        return [stamp(path, deep=False) for path in paths if path.exists()]


def read_leaderboard(root: Path, only: str | None = None) -> Leaderboard:
    index = BoardIndex(root, only)
    warnings = (*index.warnings(), *stray_warnings(root, path_part(only or "")))
    return dataclasses.replace(index.snapshot().leaderboard, warnings=warnings, root=root, chosen=only)


def _contents(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
