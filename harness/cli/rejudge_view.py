"""What a rejudge moved."""

from collections.abc import Iterator, Sequence
from typing import Any

from harness.cli import terminal
from harness.cli.board_view import show_table
from harness.contest.board.boards import Leaderboard
from harness.contest.board.render import figures
from harness.contest.board.render.tables import Column, Table, place
from harness.contest.board.rows import Row
from harness.contest.browse import entry_json
from harness.contest.rejudge import Outcome, Rejudged
from harness.contest.store.names import shown_name

_COLUMNS = (
    *(Column(heading, numeric=False) for heading in ("problem", "author", "entry", "verdict")),
    *map(Column, ("was us", "now us", "change", "rank was", "rank now")),
)


def report_moves(done: Rejudged, as_json: bool) -> None:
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
        cells = [*(_cells(*move) for move in moves), *_displaced(outcomes, before, after)]
        title = f"Judged {figures.counted(len(moves), 'entry', 'entries')} on {device}"
        show_table(Table(title, _COLUMNS, cells, notes))


def _cells(outcome: Outcome, was: Row | None, now: Row | None) -> tuple[str, ...]:
    entry = outcome.candidate.entry
    who = map(shown_name, (entry.author, entry.name))
    return entry.problem, *who, outcome.verdict or "passed over", *_change(was, now)


def _change(was: Row | None, now: Row | None) -> tuple[str, ...]:
    was_us, now_us = (row.score_us if row else None for row in (was, now))
    change = f"{now_us / was_us - 1:+.1%}" if was_us and now_us else figures.MISSING
    ranks = (place(row) if row else figures.MISSING for row in (was, now))
    return figures.microseconds(was_us), figures.microseconds(now_us), change, *ranks


def _displaced(
    outcomes: Sequence[Outcome], before: Leaderboard, after: Leaderboard
) -> Iterator[tuple[str, ...]]:
    """Entries that were not judged, but whose rank moved."""
    judged = {
        (it.candidate.entry.problem, it.candidate.entry.author, it.candidate.entry.name) for it in outcomes
    }
    earlier = {(board.title, row.author, row.name): row for board in before.boards for row in board.rows}
    for board in after.boards:
        for row in board.rows:
            was = earlier.get((board.title, row.author, row.name))
            if was and was.rank != row.rank and (board.problem, row.author, row.name) not in judged:
                yield (
                    board.problem,
                    *map(shown_name, (row.author, row.name)),
                    "not judged",
                    *_change(was, row),
                )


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
