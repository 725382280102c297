"""A batch's totals: verdict counts, fast_p and the mean speed-up. Results are counted, and not kept."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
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
    robust_fast_p: dict[str, float | None]
    """Like `fast_p`, but a job that failed on another draw of the inputs is wrong, as with --robust."""
    failed_other_draws: int
    timed_on_trivial_problems: int
    """Speed-ups on problems that zeros, or another input's output, pass."""
    nontrivial_geometric_mean_speedup: float | None
    missed_by_rounding: int

    @property
    def exit_status(self) -> int:
        return max([2 * bool(self.skipped), *(Verdict(verdict).exit_status for verdict in self.verdicts)])


@dataclass
class _ProblemTally:
    jobs: int = 0
    faster_than: Counter[float] = field(default_factory=Counter)
    robustly_faster_than: Counter[float] = field(default_factory=Counter)
    timed: int = 0
    log_speedups: float = 0.0
    is_trivial: bool = False


class Tally:
    def __init__(self) -> None:
        self.verdicts: Counter[Verdict] = Counter()
        self._problems: defaultdict[tuple[str, str], _ProblemTally] = defaultdict(_ProblemTally)
        self._failed_other_draws = self._missed_by_rounding = 0

    def add(self, result: Result) -> None:
        self.verdicts[result.verdict] += 1
        problem = self._problems[result.problem, result.problem_sha256]
        problem.jobs += 1
        problem.is_trivial |= bool(result.trivial_answers)
        if result.accepted:
            # fast_0 means only "correct", so an accepted result counts for it even if it was not timed.
            beaten = [p for p in THRESHOLDS if p == 0 or (result.speedup or 0) > p]
            problem.faster_than.update(beaten)
            if result.failed_draws:
                self._failed_other_draws += 1
            else:
                problem.robustly_faster_than.update(beaten)
        if result.verdict is Verdict.WRONG_ANSWER and result.passing_tolerance is not None:
            self._missed_by_rounding += 1
        if result.speedup:
            problem.timed += 1
            problem.log_speedups += math.log(result.speedup)

    def summary(self, resumed: int, skipped: tuple[str, ...], problems_without_entry: int) -> Summary:
        tallies = self._problems.values()
        problems = len(tallies) + problems_without_entry
        timed = sum(it.timed for it in tallies)
        speeds_unknown = self.verdicts[Verdict.ACCEPTED] > 0 and timed == 0

        def shares(credit: Callable[[_ProblemTally, float], float]) -> dict[str, float | None]:
            return {
                f"{p:g}": None
                if (p > 0 and speeds_unknown) or not problems
                else sum(credit(it, p) for it in tallies) / problems
                for p in THRESHOLDS
            }

        return Summary(
            jobs=self.verdicts.total(),
            resumed=resumed,
            skipped=skipped,
            verdicts={verdict.value: self.verdicts[verdict] for verdict in Verdict if self.verdicts[verdict]},
            problems=problems,
            problems_without_entry=problems_without_entry,
            timed=timed,
            fast_p=shares(lambda it, p: it.faster_than[p] / it.jobs),
            best_fast_p=shares(lambda it, p: it.faster_than[p] > 0),
            geometric_mean_speedup=_mean_speedup(tallies),
            robust_fast_p=shares(lambda it, p: it.robustly_faster_than[p] / it.jobs),
            failed_other_draws=self._failed_other_draws,
            timed_on_trivial_problems=sum(it.timed for it in tallies if it.is_trivial),
            nontrivial_geometric_mean_speedup=_mean_speedup([it for it in tallies if not it.is_trivial]),
            missed_by_rounding=self._missed_by_rounding,
        )


def _mean_speedup(tallies: Collection[_ProblemTally]) -> float | None:
    timed = sum(it.timed for it in tallies)
    return math.exp(sum(it.log_speedups for it in tallies) / timed) if timed else None
