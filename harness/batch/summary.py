"""A batch's totals: verdict counts, fast_p and the mean speed-up. Results are counted, and not kept."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from harness.schema.result import Result, Verdict

THRESHOLDS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)


@dataclass(frozen=True)
class Summary:
    jobs: int
    resumed: int
    """Jobs whose result was already in the file."""
    skipped: tuple[str, ...]
    verdicts: dict[str, int]
    problems: int
    problems_without_entry: int
    timed: int
    fast_p: dict[str, float | None]
    """For each p, the share of jobs that are right and over p times as fast, averaged over the problems."""
    best_fast_p: dict[str, float | None]
    """Like `fast_p`, but a problem counts in full if any of its jobs passes."""
    geometric_mean_speedup: float | None

    @property
    def exit_status(self) -> int:
        return max([2 * bool(self.skipped), *(Verdict(verdict).exit_status for verdict in self.verdicts)])


@dataclass
class _ProblemTally:
    jobs: int = 0
    faster_than: Counter[float] = field(default_factory=Counter)


class Tally:
    def __init__(self) -> None:
        self.verdicts: Counter[Verdict] = Counter()
        self._problems: defaultdict[tuple[str, str], _ProblemTally] = defaultdict(_ProblemTally)
        self._timed, self._log_speedups = 0, 0.0

    def add(self, result: Result) -> None:
        self.verdicts[result.verdict] += 1
        problem = self._problems[result.problem, result.problem_sha256]
        problem.jobs += 1
        if result.accepted:
            # fast_0 means only "correct", so an accepted result counts for it even if it was not timed.
            problem.faster_than.update(p for p in THRESHOLDS if p == 0 or (result.speedup or 0) > p)
        if result.speedup:
            self._timed += 1
            self._log_speedups += math.log(result.speedup)

    def summary(self, resumed: int, skipped: tuple[str, ...], problems_without_entry: int) -> Summary:
        tallies = self._problems.values()
        problems = len(tallies) + problems_without_entry
        speeds_unknown = self.verdicts[Verdict.ACCEPTED] > 0 and self._timed == 0

        def share(p: float, passing: float) -> float | None:
            return None if (p > 0 and speeds_unknown) or not problems else passing / problems

        return Summary(
            jobs=self.verdicts.total(),
            resumed=resumed,
            skipped=skipped,
            verdicts={verdict.value: self.verdicts[verdict] for verdict in Verdict if self.verdicts[verdict]},
            problems=problems,
            problems_without_entry=problems_without_entry,
            timed=self._timed,
            fast_p={
                f"{p:g}": share(p, sum(it.faster_than[p] / it.jobs for it in tallies)) for p in THRESHOLDS
            },
            best_fast_p={
                f"{p:g}": share(p, sum(it.faster_than[p] > 0 for it in tallies)) for p in THRESHOLDS
            },
            geometric_mean_speedup=math.exp(self._log_speedups / self._timed) if self._timed else None,
        )
