"""Boards and standings as tables of plain text, for the terminal and for Markdown."""

import collections
from collections.abc import Sequence

from harness.contest.board.boards import Board
from harness.contest.board.rows import Row
from harness.contest.board.shapes import shape_times
from harness.contest.board.standings import Standings
from harness.contest.store.names import shown_name
from harness.core import figures
from harness.core.tables import Column, Table

_WHO = (Column("rank"), Column("author", False), Column("entry", False))
_FIGURES = ("score us", "95% interval", "runs", "kernel us", "speed-up", "efficiency", "escape")


def board_table(board: Board, rows: Sequence[Row]) -> Table:
    cells = [
        (
            *_who(row),
            row.language or figures.MISSING,
            figures.microseconds(row.score_us),
            figures.interval(row.interval_us),
            str(len(row.pool)),
            figures.microseconds(row.kernel_us),
            figures.times(row.speedup),
            figures.percent(row.floor_percent),
            figures.percent(row.escape_hatch_percent),
        )
        for row in rows
    ]
    columns = (*_WHO, Column("language", False), *map(Column, _FIGURES))
    return Table(board.title, columns, cells, _notes(board, rows))


def shape_table(board: Board, rows: Sequence[Row]) -> Table:
    """Shapes are numbered, because their labels would make the table too wide."""
    times = [{label: shape.time_us for label, shape in shape_times(row).items()} for row in rows]
    labels = list(dict.fromkeys(label for by_label in times for label in by_label))
    cells = [
        (*_who(row), *map(figures.microseconds, (row.score_us, *map(by_label.get, labels))))
        for row, by_label in zip(rows, times, strict=True)
    ]
    key = {f"shape {number}": label for number, label in enumerate(labels, 1)}
    notes = [*(f"{heading}: {label}" for heading, label in key.items()), *_notes(board, rows)]
    return Table(f"{board.title}, us by shape", (*_WHO, *map(Column, ("score", *key))), cells, notes)


def standings_table(standings: Standings) -> Table:
    cells = [
        (
            str(it.rank),
            shown_name(it.author),
            figures.points(it.points),
            *(str(it.ranks.get(problem, figures.MISSING)) for problem in standings.problems),
        )
        for it in standings.authors
    ]
    columns = (*_WHO[:2], Column("points"), *map(Column, standings.problems))
    return Table(f"Standings on {standings.device}, with the rank in each problem", columns, cells)


def place(row: Row) -> str:
    return str(row.rank) if row.rank else figures.MISSING if row.status == "outdone" else row.status


def _who(row: Row) -> tuple[str, str, str]:
    return place(row), shown_name(row.author), shown_name(row.name)


def _notes(board: Board, shown: Sequence[Row]) -> list[str]:
    stale = collections.Counter(row.reason for row in board.rows if row.stale)
    notes = [f"{count:,} stale: {reason}." for reason, count in stale.items()]
    if board.current and stale.keys() - {"its source is gone"}:
        notes[-1] += " kh rejudge judges stored entries again."
    words = {"failed": "failed,", "disqualified": "is disqualified:"}
    notes += [
        f"{shown_name(row.author)}/{shown_name(row.name)} {words[row.status]} {row.reason}"
        for row in shown
        if row.status in words
    ]
    if hidden := len(board.rows) - len(shown):
        notes.append(f"--all shows {figures.counted(hidden, 'more entry', 'more entries')}.")
    return notes
