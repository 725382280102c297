"""One row for each entry of a board: its pooled figures, and its rank or the reason why it has none."""

import collections
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from harness.contest.board.runs import Method, Run, Sources
from harness.contest.store.competition import Competition, Rules
from harness.core.score import pooled_score
from harness.core.verdict import Verdict

Status = Literal["ranked", "outdone", "late", "trial", "stale", "failed", "disqualified"]
OUTDATED = ("its problem has changed", "the timing method has changed", "the rules have changed")
"""The reasons for which a row is stale although its source is stored and can be judged again."""
_SECTIONS = {"ranked": 0, "outdone": 0, "late": 1, "trial": 1, "stale": 2, "failed": 3, "disqualified": 4}


class Row(NamedTuple):
    """One entry on a board. It is a tuple because thousands of dataclasses are slow to create."""

    rank: int | None
    author: str
    name: str
    language: str | None
    score_us: float | None
    interval_us: tuple[float, float] | None
    kernel_us: float | None
    baseline_us: float | None
    floor_us: float | None
    """The whole board shares one floor and one baseline, so a faster entry always has better ratios."""
    escape_hatch_percent: float | None
    status: Status
    reason: str
    submitted_at: str
    pool: Sequence[Run]
    """The accepted runs behind the figures."""
    latest: Run
    """The entry's latest run or, if its source has a failure that counts, that failed run."""

    @property
    def stale(self) -> bool:
        return self.status == "stale"

    @property
    def speedup(self) -> float | None:
        return self.baseline_us / self.score_us if self.baseline_us and self.score_us else None

    @property
    def floor_percent(self) -> float | None:
        """The entry's speed as a percentage of the floor's, which is the best that the hardware could do."""
        return 100 * self.floor_us / self.score_us if self.floor_us and self.score_us else None


class Pools:
    """One author's runs on a board, grouped by source, method and rules, not by the entry's name."""

    def __init__(self, runs: Iterable[Run], rules: Rules) -> None:
        self._rules = rules
        self._pools: dict[object, dict[tuple[str, float], Run]] = collections.defaultdict(dict)
        for run in runs:
            # The key makes a copied record file count only once.
            self._pool(run)[run.created_at, run.score_us] = run

    def accepted(self, like: Run) -> list[Run]:
        return [run for run in self._pool(like).values() if run.score_us]

    def failure(self, like: Run) -> Run | None:
        """A wrong answer always counts. Any other failure may be the machine's, so a later run clears it."""
        runs = list(self._pool(like).values())
        for run in runs:
            if not run.score_us and run.verdict == Verdict.WRONG_ANSWER:
                return run
        return None if runs[-1].score_us else runs[-1]

    def _pool(self, like: Run) -> dict[tuple[str, float], Run]:
        return self._pools[like.source_sha256, like.method, like.follows(self._rules)]


def entry_rows(
    problem: str,
    runs: Sequence[Run],
    problem_sha256: str | None,
    final: Method | None,
    sources: Sources,
    firsts: Mapping[str, Run],
    competition: Competition,
) -> list[Row]:
    """Rows from one author's runs, oldest first. Rankable rows are `outdone` until `ranked` picks one."""

    def wanted_of(run: Run) -> Method | None:
        return (final or run.method_today(problem_sha256)) if problem_sha256 else None

    chosen: dict[tuple[str, str], tuple[tuple[bool, bool], Run]] = {}
    for run in runs:
        is_stored = run.source_sha256 == sources.get(key := (run.author, run.name))
        fit = is_stored, not _why_stale(run, sources.get(key), wanted_of(run), competition.rules)
        if key not in chosen or fit >= chosen[key][0]:
            chosen[key] = fit, run
    pools, rows = Pools(runs, competition.rules), []
    for key, ((_, is_fresh), run) in chosen.items():
        first, failure = firsts[run.source_sha256], pools.failure(run)
        status: Status
        if ruling := competition.why_disqualified(run.author, problem, run.source_sha256):
            status, reason = "disqualified", ruling
        elif not is_fresh:
            status, reason = "stale", _why_stale(run, sources.get(key), wanted_of(run), competition.rules)
        elif failure:
            under = f" under the rule {failure.failed_under}" if failure.failed_under else ""
            status, reason = "failed", ": ".join(filter(None, (failure.verdict + under, failure.failure)))
        elif first.trial:
            status, reason = "trial", "an organiser sent it"
        elif competition.is_late(first.submitted_at):
            status, reason = "late", "it came in after the deadline"
        else:
            status, reason = "outdone", "its author has a faster entry"
        pool = [] if failure else pools.accepted(run)
        score_us, interval_us = pooled(pool) if pool else (None, None)
        latest = failure or run
        rows.append(
            Row(
                None,
                *key,
                run.language or latest.language,
                score_us,
                interval_us,
                pooled_figure([it.kernel_us for it in pool]),
                pooled_figure([it.baseline_us for it in pool]),
                pooled_figure([it.floor_us for it in pool]),
                run.escape_hatch_percent,
                status,
                reason,
                first.submitted_at,
                pool,
                latest,
            )
        )
    return rows


def with_one_baseline(rows: Sequence[Row]) -> list[Row]:
    """Give rows of the same problem and timing method one baseline and one floor: the median of theirs."""
    alike: dict[object, list[Row]] = collections.defaultdict(list)
    for row in rows:
        alike[row.latest.method if row.pool else None].append(row)
    shared = []
    for group in alike.values():
        counted = [row for row in group if row.status == "outdone"] or group
        baseline_us = _median(it.baseline_us for it in counted)
        floor_us = _median(it.floor_us for it in counted)
        shared += [row._replace(baseline_us=baseline_us, floor_us=floor_us) for row in group]
    return shared


def _median(values: Iterable[float | None]) -> float | None:
    return statistics.median(known) if (known := [value for value in values if value]) else None


def pooled(pool: Sequence[Run]) -> tuple[float, tuple[float, float]]:
    scores = [(run.score_us, run.low_us, run.high_us) for run in pool]
    score_us, low_us, high_us = pooled_score(scores, pool[0].spread)
    return score_us, (low_us, high_us)


def pooled_figure(values: Sequence[float | None]) -> float | None:
    """The geometric mean over the runs that have the figure."""
    if len(values) == 1:
        return values[0]
    return statistics.geometric_mean(known) if (known := [value for value in values if value]) else None


def _why_stale(run: Run, source_sha256: str | None, method: Method | None, rules: Rules) -> str:
    """Empty if the run is fresh."""
    if source_sha256 is None:
        return "its source is gone"
    if source_sha256 != run.source_sha256:
        return "its source has changed"
    if method is None:
        return "its problem cannot be loaded"
    changes = (run.problem_sha256 != method[0], not run.fits(method), not run.follows(rules))
    return OUTDATED[changes.index(True)] if any(changes) else ""


def ranked(rows: Iterable[Row]) -> tuple[Row, ...]:
    """Ranks each author's best entry. Entries whose 95% intervals overlap share a rank.

    Overlap is tested against the fastest entry of the rank, not the neighbour above: otherwise a chain
    of small steps would tie the whole board.
    """
    ordered = sorted(rows, key=lambda row: (_SECTIONS[row.status], _time(row), row.submitted_at, row[1:3]))
    best: dict[str, Row] = {}
    rank, leader_high_us = 0, 0.0
    for index, row in enumerate(ordered):
        if _SECTIONS[row.status] or not row.interval_us:
            break
        counted = best.setdefault(row.author, row)
        if counted is row:
            if row.interval_us[0] > leader_high_us:
                rank, leader_high_us = len(best), row.interval_us[1]
            ordered[index] = row._replace(rank=rank, status="ranked", reason="")
        elif counted.score_us == row.score_us:
            same = "source" if counted.latest.source_sha256 == row.latest.source_sha256 else "score"
            ordered[index] = row._replace(reason=f"its author's entry '{counted.name}' has the same {same}")
    return tuple(ordered)


def headline_rows(rows: Sequence[Row]) -> list[Row]:
    """Each author's ranked entry, and also their fastest if that is a different one, such as a stale one."""
    fastest: dict[str, Row] = {}
    for row in rows:
        if row.author not in fastest or _time(row) < _time(fastest[row.author]):
            fastest[row.author] = row
    return [row for row in rows if row.rank or row is fastest[row.author]]


def _time(row: Row) -> float:
    return row.score_us or math.inf
