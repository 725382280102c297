"""A problem's boards after a few new runs, without working out every row again.

A row depends only on its author's files, and on others' runs of the same source.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from harness.board.boards import Board, problem_boards
from harness.board.freeze import Sources
from harness.board.history import history_of
from harness.board.ranking import ranked
from harness.board.runs import Run
from harness.store.competition import Competition
from harness.store.origins import Origins


class Ranking(NamedTuple):
    """One problem's boards, and what they were made from."""

    runs: Sequence[Run]
    sources: Sources
    boards: list[Board]


def rerank(
    name: str,
    runs: Sequence[Run],
    sources: Sources,
    origins: Origins,
    competition: Competition,
    before: Ranking | None,
) -> Ranking:
    """`before` must have had the same competition and problems. It is returned if nothing has changed."""

    def boards_of(some: Sequence[Run]) -> list[Board]:
        return problem_boards(name, some, sources, origins, competition, [])

    if before is None:
        return Ranking(runs, sources, boards_of(runs))
    if (runs, sources) == (before.runs, before.sources):
        return before
    known = {run.path: run for run in before.runs}
    added = [run for run in runs if known.get(run.path) != run]
    if len(known) + len(added) != len(runs):
        return Ranking(runs, sources, boards_of(runs))
    rerun = {run.source_sha256 for run in added}
    authors = {run.author for run in runs if run.source_sha256 in rerun}
    authors |= {key[0] for key, _ in sources.items() ^ before.sources.items()}
    theirs = {run.source_sha256 for run in runs if run.author in authors}
    parts = boards_of([run for run in runs if run.source_sha256 in theirs])
    boards = {_identity(board): board for board in before.boards}
    # A problem that was loaded by path may be grouped otherwise in a part of the runs than in all of them.
    if any(run.origin for run in runs) or any(_identity(part) not in boards for part in parts):
        return Ranking(runs, sources, boards_of(runs))
    for part in parts:
        boards[_identity(part)] = _merged(boards[_identity(part)], part, authors, {run.path for run in added})
    return Ranking(runs, sources, list(boards.values()))


def _identity(board: Board) -> object:
    return board.device, board.variant, board.current and board.current.sha256


def _merged(board: Board, part: Board, authors: set[str], added: set[str]) -> Board:
    rows = [row for row in board.rows if row.author not in authors]
    rows += (row for row in part.rows if row.author in authors)
    attempts = [it for it in board.history.attempts if it.author not in authors]
    attempts += (it for it in part.history.attempts if it.author in authors)
    runs = sorted([*board.runs, *(it for it in part.runs if it.path in added)], key=lambda it: it.created_at)
    return dataclasses.replace(board, rows=ranked(rows), runs=runs, known_history=history_of(attempts))
