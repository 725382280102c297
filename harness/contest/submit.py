"""Submitting an entry. The command line judges it here and a server in its queue, but both store it here."""

import dataclasses
import datetime
import os
import time
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from harness.contest.board.boards import Leaderboard, setting_label
from harness.contest.board.index import BoardIndex
from harness.contest.store.arrival import arrival_time
from harness.contest.store.contest import Contest
from harness.contest.store.entry_forms import holds
from harness.contest.store.names import checked_name
from harness.contest.store.workspace import Store
from harness.core import figures
from harness.core.entry import Entry
from harness.core.errors import HarnessError, UsageError
from harness.core.options import Options
from harness.core.problem import Problem
from harness.core.result import Result
from harness.core.tasks import Evaluate, OnProgress, Progress, about
from harness.core.timestamps import now
from harness.core.verdict import Verdict
from harness.run.backend import Backend

NOT_STORED = "The entry is not stored: submit it again."
_NO_RECORD = "--no-record was given"


@dataclass(frozen=True)
class Submission:
    problem: Problem
    entry: Entry
    author: str
    name: str
    submitted_at: str
    trial: bool = False
    job: int | None = None
    """The id of the server's job. Storing the same job twice writes the same files."""
    own_sources: Container[str] | None = None
    """In a team, the hashes of the sources that this member sent under this name. None means all."""


class Note(NamedTuple):
    kind: Literal["receipt", "advice"]
    """A receipt names a file, or gives a rank that may soon be out of date. So only a terminal shows it."""
    text: str


NOTHING_STORED = Note("advice", "Nothing was stored.")


@dataclass(frozen=True)
class Submitted:
    result: Result
    notes: tuple[Note, ...]
    source: Path | None = None
    record: Path | None = None
    error: str | None = None
    """Why an entry that passed could not be stored."""
    name: str | None = None

    @property
    def exit_status(self) -> int:
        return 3 if self.error else self.result.verdict.exit_status


def submit(
    backend: Backend,
    root: Path,
    problem: Problem,
    entry: Entry,
    options: Options,
    on_progress: OnProgress,
    *,
    author: str,
    name: str | None = None,
    record: bool = True,
) -> Submitted:
    author = checked_name(author, "author")
    name = checked_name(entry.default_name if name is None else name, "entry's name")
    sent, index = Submission(problem, entry, author, name, now()), BoardIndex(root, problem.name)
    sent, rules = _admitted(index, sent, on_progress), index.contest.competition.rules
    if conflict := rules.conflict_with(options):
        on_progress(Progress(conflict, kind="warning"))
    options = dataclasses.replace(rules.applied_to(options), mode="leaderboard")
    result = backend.run(Evaluate(problem, entry, options), about(entry.path, on_progress))
    # Without a GPU, a CUDA entry can still go into a pull request: it is judged after the merge.
    if not (result.accepted or (result.verdict is Verdict.UNSUPPORTED and not record)):
        return Submitted(result, (NOTHING_STORED,))
    try:
        stored = store(index, sent, result, _why_not_recorded(options, record))
    except HarnessError as error:
        return Submitted(result, (), error=f"{error} {NOT_STORED}")
    index.refresh()
    return dataclasses.replace(stored, notes=(*stored.notes, *standing(index.snapshot().leaderboard, stored)))


def store(index: BoardIndex, sent: Submission, result: Result, unrecorded: str | None = None) -> Submitted:
    """Write the source, and the record unless `unrecorded` gives a reason not to. May raise HarnessError."""
    if result.score_us is None:
        unrecorded = unrecorded or "it was not timed, which needs a GPU"
    contest, problem = index.contest, sent.problem.name
    name, advice = _name_for(index, sent, result, unrecorded)
    notes = [Note("advice", advice)] if advice else []
    # Write the record first: a new source without its record would cost the entry its rank.
    named = dataclasses.replace(sent, name=name or sent.name)
    record, source = None if unrecorded else save_record(contest, named, result), None
    if name is not None:
        source, kept = Store(contest.root).replace_source(problem, sent.author, name, sent.entry)
        if sent.job is not None:
            # A source with no record is dated by its file, so use the time it was sent, not when it was
            # judged.
            os.utime(source, (time.time(), datetime.datetime.fromisoformat(sent.submitted_at).timestamp()))
        unchecked = "" if result.accepted else ", though it could not be run here"
        notes = [Note("receipt", f"Stored {source}{unchecked}"), *notes]
        if kept and sent.job is None:
            notes.append(Note("receipt", f"The source that it replaced is kept as {kept}"))
    notes.append(
        Note("receipt", f"Recorded {record}") if record else Note("advice", f"Not recorded: {unrecorded}.")
    )
    return Submitted(result, tuple(notes), source, record, name=named.name)


def save_record(contest: Contest, sent: Submission, result: Result, device: str = "") -> Path:
    """`device` is used if the linter refused the entry, so that no judge reported a device."""
    environment = dataclasses.replace(result.environment, device=result.environment.device or device)
    return Store(contest.root).save_record(
        dataclasses.replace(result, environment=environment),
        sent.author,
        sent.name,
        sent.entry,
        submitted_at=sent.submitted_at,
        origin=contest.problems.origin_to_record(sent.problem),
        variant=sent.problem.variant,
        trial=sent.trial,
        unique=None if sent.job is None else f"job{sent.job}",
    )


def standing(leaderboard: Leaderboard, stored: Submitted) -> list[Note]:
    if not (stored.record and stored.source):
        return []
    path = str(stored.record)
    for board in leaderboard.boards:
        for row in board.rows if board.problem == stored.result.problem else ():
            if row.name == stored.name and any(run.path == path for run in (row.latest, *row.pool)):
                if not row.pool:
                    return [Note("receipt", f"Not ranked: {row.reason}.")]
                place = f"Rank {row.rank}" if row.rank else f"Not ranked, as {row.reason}"
                score, runs = figures.microseconds(row.score_us), figures.counted(len(row.pool), "run")
                return [Note("receipt", f"{place}: {score} us over {runs} on {board.setting}.")]
    if leaderboard.as_of:
        return [Note("receipt", "The board is frozen, so its rank is not shown.")]
    why = "the deadline has passed, or its source has failed before"
    return [Note("advice", f"This run does not count: {why}.")]


def _admitted(index: BoardIndex, sent: Submission, on_progress: OnProgress) -> Submission:
    """Check the deadline. A source that is stored but was never judged keeps its arrival time."""
    competition, problem = index.contest.competition, sent.problem.name
    place = Store(index.contest.root).place_for(problem, sent.author, sent.name)
    judged = {run.source_sha256 for run in index.read(problem)[0] if run.author == sent.author}
    if (is_stored := holds(place, sent.entry)) and sent.entry.sha256 not in judged:
        sent = dataclasses.replace(sent, submitted_at=min(sent.submitted_at, arrival_time(place)))
    if competition.deadline and competition.is_late(sent.submitted_at):
        passed = f"The deadline, {figures.moment(competition.deadline)}, has passed"
        if place.exists() and not is_stored:
            raise UsageError(f"{passed}, and a late entry cannot replace {place}. Give it another --name.")
        on_progress(Progress(f"{passed}. A new entry is shown, but not ranked.", kind="warning"))
    return sent


def _name_for(
    index: BoardIndex, sent: Submission, result: Result, unrecorded: str | None
) -> tuple[str | None, str]:
    """The name to store the source under (None if a later one has replaced it), and any advice."""
    contest, problem, key = index.contest, sent.problem.name, (sent.author, sent.name)
    place = Store(contest.root).place_for(problem, *key)
    if not place.exists() or holds(place, sent.entry):
        return sent.name, ""
    (runs, sources, boards), is_late = index.read(problem), contest.competition.is_late
    holder = sources.get(key, "")
    judged = [(run.author, run.name, run.source_sha256) for run in runs]
    times = [run.submitted_at for run, it in zip(runs, judged, strict=True) if it == (*key, holder)]
    times = times or [arrival_time(place)]
    # Jobs finish out of order, so a name goes to the last source sent under it before the deadline.
    is_replaced = any(it > sent.submitted_at and is_late(it) == is_late(sent.submitted_at) for it in times)
    is_teammates = sent.own_sources is not None and holder not in sent.own_sources
    if is_replaced and (not is_teammates or (*key, sent.entry.sha256) in judged):
        return None, f"A source that came in later as '{sent.name}' has replaced this entry."
    ranked = {it.setting: row for it in boards for row in it.ranked_rows if (row.author, row.name) == key}
    rival = ranked.get(setting_label(result.environment.device, sent.problem.variant))
    rival_us = rival.score_us if rival else None
    is_slower = rival_us and result.score_us and rival_us < result.score_us
    is_faster = f"is faster, at {figures.microseconds(rival_us)} us"
    if is_replaced:
        why = "is a teammate's and came in later"
    elif is_late(sent.submitted_at) and not is_late(min(times)):
        why = "came in before the deadline"
    elif ranked and (sent.trial or unrecorded not in (None, _NO_RECORD)):
        why = "is ranked, and this entry cannot be"
    elif is_slower and is_teammates:
        why = f"is a teammate's and {is_faster}"
    else:
        advice = f"The source that it replaced {is_faster}. To rank that one, submit it again."
        return sent.name, advice if is_slower else ""
    name = f"{sent.name[:24]}-{sent.entry.sha256[:8]}"
    return name, f"'{sent.name}' {why}, so it stays, and this entry is called '{name}'."


def _why_not_recorded(options: Options, record: bool) -> str | None:
    if not record:
        return _NO_RECORD
    if options.seed is not None:
        return "with --seed, the inputs were not secret"
    return None if options.static_checks else "the static checks were off"
