"""How the times on a board changed over the course of the contest."""

import collections
import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from harness.contest.board.rows import Pools, Row, pooled
from harness.contest.board.runs import Run
from harness.contest.store.competition import Competition


class Attempt(NamedTuple):
    submitted_at: str
    author: str
    name: str
    score_us: float
    replaced_at: str | None
    """When its author stored another source under the same name."""


class Lead(NamedTuple):
    since: str
    attempt: Attempt


class History(NamedTuple):
    attempts: Sequence[Attempt]
    """Oldest first."""
    leads: Sequence[Lead]
    """The fastest on the board at each time, so the last is today's leader."""

    @property
    def new_bests(self) -> list[Lead]:
        """The leads that beat the previous one. A lead also changes when the fastest source is replaced."""
        pairs = itertools.pairwise(self.leads)
        return [*self.leads[:1], *(new for old, new in pairs if new.attempt.score_us < old.attempt.score_us)]


def attempts_of(
    problem: str, rows: Sequence[Row], runs: Sequence[Run], competition: Competition
) -> Iterator[Attempt]:
    """One author's entries that count, and their earlier versions. Deleted entries are left out."""
    by_name: dict[str, dict[object, Run]] = collections.defaultdict(dict)
    for run in runs:
        if run.follows(competition.rules) and not run.trial:
            by_name[run.name].setdefault((run.source_sha256, run.method), run)
    pools = Pools(runs, competition.rules)
    for row in (it for it in rows if not it.stale):
        if row.score_us and row.status == "outdone":
            yield Attempt(row.submitted_at, row.author, row.name, row.score_us, None)
        earlier = [
            it
            for it in by_name[row.name].values()
            if it.method == row.latest.method and it.source_sha256 != row.latest.source_sha256
        ]
        earlier.sort(key=lambda run: run.submitted_at)
        for run, end in zip(
            earlier, [*(it.submitted_at for it in earlier[1:]), row.submitted_at], strict=False
        ):
            is_out = competition.is_late(run.submitted_at) or pools.failure(run)
            if not (is_out or competition.why_disqualified(run.author, problem, run.source_sha256)):
                score_us = pooled(pools.accepted(run))[0]
                yield Attempt(run.submitted_at, run.author, run.name, score_us, max(end, run.submitted_at))


def history_of(unordered: Iterable[Attempt]) -> History:
    attempts = sorted(unordered, key=lambda it: it[:4])
    standing: list[tuple[float, int]] = []
    leads: list[Lead] = []
    arrived = 0
    for moment in sorted(
        [*(it.submitted_at for it in attempts), *filter(None, (it.replaced_at for it in attempts))]
    ):
        while arrived < len(attempts) and attempts[arrived].submitted_at <= moment:
            heapq.heappush(standing, (attempts[arrived].score_us, arrived))
            arrived += 1
        while standing and (end := attempts[standing[0][1]].replaced_at) and end <= moment:
            heapq.heappop(standing)
        if standing and not (leads and leads[-1].attempt is attempts[standing[0][1]]):
            leads.append(Lead(moment, attempts[standing[0][1]]))
    return History(attempts, leads)
