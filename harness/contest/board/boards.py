"""A workspace's records as boards: one for each problem, variant and observed device."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.contest.board.history import Attempt, History, attempts_of, history_of
from harness.contest.board.rows import OUTDATED, Row, entry_rows, headline_rows, ranked, with_one_baseline
from harness.contest.board.runs import Method, Run, Sources, final_method, handed_in_by, variant_of
from harness.contest.store.competition import FILE, Competition
from harness.contest.store.contest import Contest
from harness.contest.store.names import look_alikes
from harness.contest.store.workspace import Store
from harness.core.options import AS_WRITTEN, Variant
from harness.core.problem import Problem
from harness.core.text import did_you_mean
from harness.formats.format import split_tolerance

_BoardKey = tuple[str | None, str | None, str, str]
"""(problem's hash, origin, variant, device). The origin is set only if the problem cannot be loaded."""
_Part = tuple[list[Row], list[Run], list[Attempt]]


@dataclass(frozen=True)
class Board:
    problem: str
    device: str
    variant: Variant
    origin: str | None
    current: Problem | None
    """The problem as it is today, if it can be loaded."""
    rows: tuple[Row, ...]
    runs: Sequence[Run]
    attempts: Sequence[Attempt] = ()

    @functools.cached_property
    def headline(self) -> list[Row]:
        return headline_rows(self.rows)

    @functools.cached_property
    def ranked_rows(self) -> list[Row]:
        return [row for row in self.rows if row.rank]

    @functools.cached_property
    def leaders(self) -> list[Row]:
        """All who share first place, the fastest first."""
        return [row for row in self.ranked_rows if row.rank == 1]

    @functools.cached_property
    def by_author(self) -> dict[str, list[Row]]:
        rows: dict[str, list[Row]] = {}
        for row in self.rows:
            rows.setdefault(row.author, []).append(row)
        return rows

    @property
    def is_outdated(self) -> bool:
        """Whether any entry's problem, timing method or rules are not today's."""
        counted = (row.latest for row in self.rows if not row.stale)
        return any(row.reason in OUTDATED for row in self.rows) or any(
            self.current and not run.fits_today(self.current.sha256) for run in counted
        )

    @functools.cached_property
    def history(self) -> History:
        return history_of(self.attempts)

    @functools.cached_property
    def drawings(self) -> dict[object, str]:
        """Cached HTML. It is kept per board, so a new record makes the server redraw only that board."""
        return {}

    @functools.cached_property
    def setting(self) -> str:
        return setting_label(self.device, self.variant)

    @property
    def title(self) -> str:
        return f"{self.problem}{f' from {self.origin}' if self.origin else ''} on {self.setting}"


@dataclass(frozen=True)
class Leaderboard:
    competition: Competition
    boards: tuple[Board, ...]
    warnings: tuple[str, ...]
    as_of: str | None = None
    """If set, entries submitted after this time are not shown."""
    root: Path | None = field(default=None, compare=False)
    chosen: str | None = field(default=None, compare=False)
    """The workspace that it was read from, and the one problem that was asked for, if any."""

    def only(self, problem: str | None) -> "Leaderboard":
        boards = tuple(board for board in self.boards if is_chosen(board.problem, problem))
        return dataclasses.replace(self, boards=boards)


def setting_label(device: str, variant: Variant) -> str:
    chosen = [
        f"{key}={str(value).lower()}"
        for key, value in vars(variant).items()
        if value != vars(AS_WRITTEN)[key]
    ]
    return f"{device} ({', '.join(chosen)})" if chosen else device


def problem_boards(
    name: str, runs: Sequence[Run], sources: Sources, contest: Contest, known: dict[str, Any]
) -> list[Board]:
    """One problem's boards. `known` caches each author's rows, which depend only on their own files."""
    wanted = dict.fromkeys((run.origin, run.variant_json) for run in runs)
    wanted |= dict.fromkeys((None, variant) for _, variant in wanted)
    found = {key: contest.problems.find(name, key[0], variant_of(key[1])) for key in wanted}
    loaded = {key: problem for key, problem in found.items() if isinstance(problem, Problem)}
    by_hash = {(problem.sha256, variant): problem for (_, variant), problem in loaded.items()}

    def board_of(run: Run) -> _BoardKey:
        """Keyed by hash, so same-named problems get separate boards and a moved one keeps its board."""
        variant = run.variant_json
        problem = loaded.get((run.origin, variant)) or by_hash.get((run.problem_sha256, variant))
        return (
            (problem.sha256, None, variant, run.device)
            if problem
            else (None, run.origin, variant, run.device)
        )

    by_author: dict[str, list[Run]] = collections.defaultdict(list)
    for run in runs:
        by_author[run.author].append(run)
    finals, competition = {}, contest.competition
    if competition.deadline and competition.is_past_deadline():
        for key in set(map(board_of, runs)):
            on_board = [run for run in runs if board_of(run) == key]
            finals[key] = final_method(on_board, sources, competition.deadline)
    parts: dict[_BoardKey, list[_Part]] = collections.defaultdict(list)
    for author, own in by_author.items():
        inputs = own, [sources.get((author, run.name)) for run in own], list(by_hash), finals
        if author not in known or known[author][0] != inputs:
            known[author] = inputs, list(_authors_parts(name, own, sources, competition, board_of, finals))
        for key, part in known[author][1]:
            parts[key].append(part)
    boards = []
    for (sha256, origin, variant, device), of_authors in parts.items():
        problem = by_hash.get((sha256 or "", variant))
        origin = contest.problems.origin_to_record(problem) if problem else origin
        rows, counted, attempts = (
            [it for part in column for it in part] for column in zip(*of_authors, strict=True)
        )
        in_rank = ranked(with_one_baseline(rows))
        boards.append(Board(name, device, variant_of(variant), origin, problem, in_rank, counted, attempts))
    return boards


def _authors_parts(
    name: str,
    runs: list[Run],
    sources: Sources,
    competition: Competition,
    board_of: Callable[[Run], _BoardKey],
    finals: dict[_BoardKey, Method | None],
) -> Iterator[tuple[_BoardKey, _Part]]:
    firsts = {run.source_sha256: run for run in reversed(sorted(runs, key=lambda run: run.submitted_at))}
    late = {sha256 for sha256, run in firsts.items() if competition.is_late(run.submitted_at)}
    # Ignore late runs of a source that was first sent on time. A rejudging carries the original time.
    runs = [run for run in runs if run.source_sha256 in late or not competition.is_late(run.submitted_at)]
    if competition.deadline and late:
        # A merge after the deadline can overwrite a file, but the source that was on time still counts.
        own = {it: sources[it] for it in {(run.author, run.name) for run in runs} if it in sources}
        sources = {**own, **handed_in_by(competition.deadline, runs, own)[1]}
    for key in dict.fromkeys(map(board_of, runs)):
        group = [run for run in runs if board_of(run) == key]
        rows = entry_rows(name, group, key[0], finals.get(key), sources, firsts, competition)
        yield key, (rows, group, list(attempts_of(name, rows, group, competition)))


def warnings_about(contest: Contest, boards: Sequence[Board]) -> Iterator[str]:
    competition, problems = contest.competition, contest.problems
    known = {*problems.paths, *Store(contest.root).problem_names()}
    for name in (*(competition.problems or ()), *competition.weights):
        if name not in known and name not in problems.offered:
            yield f"{FILE} lists '{name}', which is not a problem here.{did_you_mean(name, known)}"
    devices = sorted({board.device for board in boards})
    if devices and competition.device not in (None, *devices):
        yield f"No record is from '{competition.device}', the device in {FILE}. They are from {devices}."
    for board in boards:
        if board.current is None:
            yield f"{problems.find(board.problem, board.origin, board.variant)} Its records are stale."
    if competition.is_past_deadline() and (kept := sorted({it.problem for it in boards if it.is_outdated})):
        yield (
            f"The problem, the timing method or the rules have changed since entries of {', '.join(kept)} "
            "were judged. The deadline has passed, so the boards stay as they are until you judge all those "
            "entries again, with `kh rejudge --all` or in a server's admin pages."
        )
    for name, plainer in look_alikes(author for board in boards for author in board.by_author).items():
        yield f"The author {name!a} looks like {plainer!a}, but is another."


def in_order(boards: Sequence[Board], competition: Competition) -> tuple[Board, ...]:
    """The contest's own device comes first."""
    places = setting_places(boards)
    return tuple(
        sorted(
            boards,
            key=lambda it: (it.problem, it.origin or "", it.device != competition.device, places[it.setting]),
        )
    )


def setting_places(boards: Iterable[Board]) -> dict[str, int]:
    """The display order of devices and variants: GPUs first, then those with more ranked entries."""
    ranks: collections.Counter[str] = collections.Counter()
    for board in boards:
        ranks[board.setting] += len(board.ranked_rows)
    ordered = sorted(ranks, key=lambda setting: (setting.startswith("CPU"), -ranks[setting], setting))
    return {setting: place for place, setting in enumerate(ordered)}


def is_chosen(name: str, only: str | None) -> bool:
    return only in (None, name, split_tolerance(name)[0])
