"""Judging an entry with hidden cases, and storing its source and its record."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from harness.actions.judging import evaluate
from harness.backends.backend import Backend
from harness.board.boards import read_leaderboard
from harness.board.render import figures
from harness.schema.entry import Entry
from harness.schema.errors import HarnessError, UsageError
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.result import Result, Verdict
from harness.schema.tasks import OnProgress, Progress
from harness.schema.timestamps import now
from harness.store.arrival import arrival_time
from harness.store.competition import read_competition
from harness.store.entry_forms import holds
from harness.store.names import checked_name
from harness.store.origins import Origins
from harness.store.workspace import Store


@dataclass(frozen=True)
class Submitted:
    result: Result
    notes: tuple[str, ...]
    """What was stored, and where the entry stands."""
    source: Path | None = None
    record: Path | None = None
    error: str | None = None
    """Why an entry that passed could not be stored."""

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
    store, author = Store(root), checked_name(author, "author")
    name = checked_name(entry.default_name if name is None else name, "entry's name")
    submitted_at = _submitted_at(root, store.place_for(problem.name, author, name), entry, on_progress)
    result = evaluate(backend, problem, entry, dataclasses.replace(options, mode="leaderboard"), on_progress)

    # Without a GPU, a CUDA entry can still go into a pull request: it is judged after the merge.
    unchecked = result.verdict is Verdict.UNSUPPORTED and not record
    if not (result.accepted or unchecked):
        return Submitted(result, ("Nothing was stored.",))
    reason, path = _why_not_recorded(result, options, record), None
    try:
        # The record goes first: a new source with no record would take the old one's rank away.
        if not reason:
            origin = Origins(root).origin_to_record(problem)
            path = store.save_record(
                result, author, name, entry, submitted_at=submitted_at, origin=origin, variant=problem.variant
            )
        source, kept = store.replace_source(problem.name, author, name, entry)
    except HarnessError as error:
        return Submitted(result, (), record=path, error=f"{error} The entry is not stored: submit it again.")
    notes = [f"Stored {source}" + (", though it could not be run here" if unchecked else "")]
    notes += [f"The source that it replaced is kept as {kept}"] if kept else []
    if path is None:
        return Submitted(result, (*notes, f"Not recorded: {reason}."), source)
    return Submitted(result, (*notes, f"Recorded {path}", *_standing(root, problem.name, path)), source, path)


def _submitted_at(root: Path, place: Path, entry: Entry, on_progress: OnProgress) -> str:
    """The time held against the deadline: now, unless this very source is stored already."""
    competition, moment = read_competition(root), now()
    if is_stored := holds(place, entry):
        moment = min(moment, arrival_time(place))
    if competition.deadline and competition.is_late(moment):
        passed = f"The deadline, {figures.moment(competition.deadline)}, has passed"
        if place.exists() and not is_stored:
            raise UsageError(f"{passed}, and a late entry cannot replace {place}. Give it another --name.")
        on_progress(Progress(f"{passed}. A new entry is shown, but not ranked.", kind="warning"))
    return moment


def _why_not_recorded(result: Result, options: Options, record: bool) -> str | None:
    if not record:
        return "--no-record was given"
    if options.seed is not None:
        return "with --seed, the inputs were not secret"
    if not options.static_checks:
        return "the static checks were off"
    return "it was not timed, which needs a GPU" if result.score_us is None else None


def _standing(root: Path, problem_name: str, record: Path) -> list[str]:
    for board in read_leaderboard(root, problem_name).boards:
        for row in board.rows:
            if row.latest.path == str(record):
                place = f"Rank {row.rank}" if row.rank else f"Not ranked, as {row.reason}"
                runs = figures.counted(len(row.pool), "run")
                return [f"{place}: {figures.microseconds(row.score_us)} us over {runs} on {board.setting}."]
    return []
