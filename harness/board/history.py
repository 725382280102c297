"""How the times on a board came in over the contest."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.board.boards import Board
from harness.board.rows import Pools, first_submissions, pooled
from harness.schema.result import TIMING_METHOD
from harness.store.competition import Competition


@dataclass(frozen=True)
class Attempt:
    submitted_at: str
    author: str
    name: str
    score_us: float
    took_the_lead: bool


def attempts(board: Board, competition: Competition) -> Sequence[Attempt]:
    """Each correct, punctual source, even if since replaced, that was timed on today's problem and method."""
    today = (board.current.sha256 if board.current else None, TIMING_METHOD)
    runs = [run for run in board.runs if (run.problem_sha256, run.timing_method) == today]
    pools, submitted = Pools(runs), first_submissions(board.runs)
    # A row also knows when its source was handed in on other devices.
    submitted |= {(row.author, row.latest.source_sha256): row.submitted_at for row in board.rows}
    sources = {(run.author, run.source_sha256): run for run in reversed(runs)}
    found: list[Attempt] = []
    best_us = float("inf")
    for key in sorted(sources, key=submitted.__getitem__):
        run = sources[key]
        if not (pools.failure(run) or competition.is_late(submitted[key])):
            score_us = pooled(pools.accepted(run))[0]
            found.append(Attempt(submitted[key], run.author, run.name, score_us, score_us < best_us))
            best_us = min(best_us, score_us)
    return found
