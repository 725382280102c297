"""kh rejudge"""

from collections.abc import Iterator
from typing import Any

import click

from harness.cli import terminal
from harness.cli.options import json_option, judging_options, optional_problem_argument, with_place
from harness.cli.place import Place
from harness.contest.board import tables
from harness.contest.board.rows import Row
from harness.contest.browse import entry_json
from harness.contest.rejudge import Outcome, Rejudged, rejudge
from harness.contest.store.names import shown_name
from harness.core import figures
from harness.core.options import Options
from harness.core.tables import Column, Table
from harness.core.timestamps import read_timestamp

_COLUMNS = (
    *(Column(heading, numeric=False) for heading in ("problem", "author", "entry", "verdict")),
    *map(Column, ("was us", "now us", "change", "rank was", "rank now")),
)


@click.command("rejudge")
@optional_problem_argument
@click.option("--all", "everything", is_flag=True, help="Judge fresh entries too, and pool the new runs.")
@click.option(
    "--received",
    metavar="TIME",
    type=read_timestamp,
    help="When the sources that have no record came in, as 2030-06-30T12:00Z.  [default: when merged]",
)
@with_place("device", "scheduler", "root")
@judging_options
@json_option
def command(
    problem_name: str | None,
    everything: bool,
    received: str | None,
    place: Place,
    options: Options,
    as_json: bool,
) -> int:
    """Judge the stored entries that are stale, or have no record, on this device. Show what moved.

    Exit status: 1 if an entry failed, which is recorded too; 3 if one could not be judged.
    """
    backend = place.open_backend()
    with terminal.progress() as on_progress:
        done = rejudge(
            backend, place.root, problem_name, options, on_progress, everything=everything, received=received
        )
    _report_moves(done, as_json)
    return done.exit_status


def _report_moves(done: Rejudged, as_json: bool) -> None:
    outcomes, before, after, device = done.outcomes, done.before, done.after, done.device
    moves = [(it, it.candidate.row(before, it.device), it.candidate.row(after, it.device)) for it in outcomes]
    if as_json:
        terminal.print_json({"device": device or None, "judged": [_move_json(*move) for move in moves]})
    elif not moves:
        terminal.say(
            f"Every stored entry has a fresh record on {device}." if device else "No entry to judge."
        )
    else:
        notes = [
            f"{it.candidate.entry.path}{'' if it.record else ' was not recorded'}: {it.message}"
            for it in outcomes
            if it.exit_status or not it.record
        ]
        cells = [_cells(_names(it), it.verdict or "passed over", was, now) for it, was, now in moves]
        title = f"Judged {figures.counted(len(moves), 'entry', 'entries')} on {device}"
        terminal.print_long_table(Table(title, _COLUMNS, [*cells, *_displaced(done)], notes))


def _cells(names: tuple[str, str, str], verdict: str, was: Row | None, now: Row | None) -> tuple[str, ...]:
    problem, *who = names
    was_us, now_us = (row.score_us if row else None for row in (was, now))
    change = f"{now_us / was_us - 1:+.1%}" if was_us and now_us else figures.MISSING
    ranks = (tables.place(row) if row else figures.MISSING for row in (was, now))
    times = map(figures.microseconds, (was_us, now_us))
    return problem, *map(shown_name, who), verdict, *times, change, *ranks


def _names(outcome: Outcome) -> tuple[str, str, str]:
    entry = outcome.candidate.entry
    return entry.problem, entry.author, entry.name


def _displaced(done: Rejudged) -> Iterator[tuple[str, ...]]:
    """Entries that were not judged, but whose rank moved."""
    judged = set(map(_names, done.outcomes))
    earlier = {(board.title, row.author, row.name): row for board in done.before.boards for row in board.rows}
    for board in done.after.boards:
        for row in board.rows:
            was, names = (
                earlier.get((board.title, row.author, row.name)),
                (board.problem, row.author, row.name),
            )
            if was and was.rank != row.rank and names not in judged:
                yield _cells(names, "not judged", was, row)


def _move_json(outcome: Outcome, was: Row | None, now: Row | None) -> dict[str, Any]:
    entry = outcome.candidate.entry
    return {
        "problem": entry.problem,
        "author": entry.author,
        "name": entry.name,
        "verdict": outcome.verdict,
        "message": outcome.message,
        "record": str(outcome.record) if outcome.record else None,
        "before": entry_json(was) if was else None,
        "after": entry_json(now) if now else None,
    }
