"""Judging again the stored entries that are stale, or have no record, on a device."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.contest.board.boards import Board, Leaderboard
from harness.contest.board.index import read_leaderboard
from harness.contest.board.rows import OUTDATED, Row
from harness.contest.board.shapes import full_record
from harness.contest.store.arrival import arrival_time, is_shallow_clone
from harness.contest.store.contest import Contest, read_contest
from harness.contest.store.names import checked_name, look_alikes
from harness.contest.store.workspace import Store, StoredEntry
from harness.contest.submit import Submission, save_record
from harness.core.entry import Entry
from harness.core.errors import HarnessError, UsageError
from harness.core.options import Options
from harness.core.problem import Problem
from harness.core.tasks import Evaluate, OnProgress, Progress, Survey, about
from harness.core.verdict import Verdict
from harness.run.backend import Backend
from harness.sandbox import disk


@dataclass(frozen=True)
class Candidate:
    problem: Problem
    entry: StoredEntry

    def row(self, leaderboard: Leaderboard, device: str) -> Row | None:
        key = (self.entry.author, self.entry.name)
        for board in leaderboard.boards:
            if (
                board.device == device
                and board.current
                and _identity(board.current) == _identity(self.problem)
            ):
                return next((row for row in board.rows if (row.author, row.name) == key), None)
        return None

    def read(self, root: Path) -> Entry:
        """Raises a UsageError for a file, added by hand, that `kh submit` would not have stored."""
        checked_name(self.entry.author, "author")
        checked_name(self.entry.name, "entry's name")
        store = Store(root)
        own_names = (name for by, name in store.source_files(self.entry.problem) if by == self.entry.author)
        for name, others in ((self.entry.author, store.authors()), (self.entry.name, own_names)):
            if plainer := look_alikes(others).get(name):
                raise UsageError(f"The name {name!a} looks like the stored {plainer!a}. Rename it.")
        # A record is published with its source, so a symlink could publish any file on the judge's machine.
        if not Path(os.path.realpath(self.entry.path)).is_relative_to((root / "submissions").resolve()):
            raise UsageError("It is a link to a file outside submissions/.")
        return Entry.read(self.entry.path)

    def submitted_at(self, leaderboard: Leaderboard, entry: Entry, received: str | None) -> str:
        """When the source was first submitted. Rejudging must not move that past the deadline."""
        runs = (run for it in leaderboard.boards if it.problem == self.entry.problem for run in it.runs)
        key = (self.entry.author, entry.sha256)
        times = [run.submitted_at for run in runs if (run.author, run.source_sha256) == key]
        return min(times) if times else received or arrival_time(self.entry.path)


def candidates(
    contest: Contest, leaderboard: Leaderboard, chosen: Problem | None
) -> Iterator[Candidate | str]:
    """Pairs each stored entry with each variant of its problem, or says why that cannot be loaded."""
    store = Store(contest.root)
    for name in [chosen.name] if chosen else store.problem_names():
        boards = [board for board in leaderboard.boards if board.problem == name]
        ranked_on: dict[tuple[str, str], dict[object, Problem]] = {}
        for board in boards:
            if board.current and (chosen is None or chosen.sha256 == board.current.sha256):
                for row in board.rows:
                    ranked_on.setdefault((row.author, row.name), {})[_identity(board.current)] = board.current
        try:
            default: Problem | str = chosen or problem_called(name, contest, boards)
        except HarnessError as error:
            default = f"The entries of '{name}' cannot be judged. {error}"
        for entry in store.entries(name):
            for problem in ranked_on.get((entry.author, entry.name), {None: default}).values():
                yield problem if isinstance(problem, str) else Candidate(problem, entry)


def problem_called(name: str, contest: Contest, boards: Iterable[Board]) -> Problem:
    """Find a problem by name. One that was loaded by path can be found by its board's name."""
    try:
        return contest.problems.named(name)
    except HarnessError:
        if loaded := [board.current for board in boards if board.problem == name and board.current]:
            return loaded[0]
        raise


def _identity(problem: Problem) -> object:
    return problem.name, problem.sha256, problem.variant


@dataclass(frozen=True)
class Outcome:
    candidate: Candidate
    device: str
    verdict: Verdict | None
    """None if the file was skipped."""
    record: Path | None
    message: str

    @property
    def exit_status(self) -> int:
        return 1 if self.verdict is None else self.verdict.exit_status


@dataclass(frozen=True)
class Rejudged:
    device: str
    """Empty if there was no entry to judge."""
    outcomes: list[Outcome]
    before: Leaderboard
    after: Leaderboard
    exit_status: int


def rejudge(
    backend: Backend,
    root: Path,
    problem_name: str | None,
    options: Options,
    on_progress: OnProgress,
    *,
    everything: bool = False,
    received: str | None = None,
) -> Rejudged:
    """`received` is the submission time to use for sources that have no record."""
    if options.seed is not None or not options.static_checks:
        raise UsageError("A record needs secret inputs and the static checks. Use kh eval to replay a run.")
    if not root.is_dir():
        raise UsageError(f"There is no workspace '{root}'.")
    contest = read_contest(root)
    if conflict := contest.competition.rules.conflict_with(options):
        raise UsageError(conflict)
    chosen = None
    if problem_name is not None:
        chosen = problem_called(problem_name, contest, read_leaderboard(root, problem_name).boards)
    before = read_leaderboard(root, chosen.name if chosen else None)
    found = list(candidates(contest, before, chosen))
    stored = [it for it in found if isinstance(it, Candidate)]
    unloadable = list(dict.fromkeys(it for it in found if isinstance(it, str)))
    warnings = [*before.warnings, *unloadable]
    if before.competition.deadline and not received and is_shallow_clone(root):
        warnings.append(
            "This clone is shallow, so a new entry may seem later than it was. Fetch the history."
        )
    for warning in warnings:
        on_progress(Progress(warning, kind="warning"))

    # Boards use torch's name for the device, and only a judge process can ask torch.
    device = backend.run(Survey()).environment.device if stored else ""
    options = dataclasses.replace(contest.competition.rules.applied_to(options), mode="leaderboard")

    def judge(candidate: Candidate) -> Outcome:
        try:
            entry = candidate.read(root)
        except UsageError as error:
            return Outcome(candidate, device, None, None, str(error))
        row = candidate.row(before, device)
        if row and row.latest.source_sha256 != entry.sha256 and (not row.stale or row.reason in OUTDATED):
            # The file was overwritten after the deadline, and the record has the source that counts.
            entry = Entry.from_files(full_record(row.latest.path).files, entry.path)
        submitted_at = candidate.submitted_at(before, entry, received)
        result = backend.run(Evaluate(candidate.problem, entry, options), about(entry.path, on_progress))
        author, name = candidate.entry.author, candidate.entry.name
        sent = Submission(candidate.problem, entry, author, name, submitted_at)
        has_verdict = result.score_us is not None or result.verdict.exit_status == 1
        record = save_record(contest, sent, result, device) if has_verdict else None
        return Outcome(candidate, result.environment.device or device, result.verdict, record, result.message)

    is_past_deadline = contest.competition.is_past_deadline()
    outcomes = [judge(it) for it in stored if everything or _is_due(it.row(before, device), is_past_deadline)]
    status = max([3 if unloadable else 0, *(outcome.exit_status for outcome in outcomes)])
    return Rejudged(device, outcomes, before, read_leaderboard(root, chosen.name if chosen else None), status)


def _is_due(row: Row | None, is_past_deadline: bool) -> bool:
    if row is None or (row.stale and row.reason not in OUTDATED):
        return True
    # Earlier releases recorded a full disk as the entry's failure, so those entries are judged again.
    met_full_disk = row.status == "failed" and bool(disk.COMPLAINT.search(row.reason))
    # A workflow rejudges after every merge, that of an upgrade too, and must leave a final board alone.
    return not is_past_deadline and (row.stale or met_full_disk)
