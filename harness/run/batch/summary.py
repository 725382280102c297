"""A batch's totals: verdicts, fast_p, pass@k and the mean speed-up. Results are counted, and not kept."""

import functools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from harness.core.result import Result, counted_speedup
from harness.core.score import Scoring
from harness.core.verdict import Verdict

THRESHOLDS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)
_USUAL_K = (*range(1, 11), 16, 20, 25, 32, 50, 64, 100, 128, 200, 256, 500, 512, 1000, 1024)


@dataclass(frozen=True)
class LevelSummary:
    """The figures of Summary, over one of KernelBench's levels."""

    problems: int
    jobs: int
    accepted: int
    fast_p: dict[str, float | None]
    pass_at_k: dict[str, float]
    geometric_mean_speedup: float | None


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
    """Like `fast_p`, but a job that failed on another input distribution counts as wrong, as by default."""
    no_robust_fast_p: dict[str, float | None]
    """Like `fast_p`, but only the problem's own inputs count, as in published figures."""
    failed_other_draws: int
    timed_on_trivial_problems: int
    """Timed jobs on problems whose check accepts all zeros, or the output for a different input."""
    nontrivial_geometric_mean_speedup: float | None
    missed_by_rounding: int
    pass_at_k: dict[str, float]
    """The chance that one of k jobs is right. k goes up to the smallest number of jobs that a problem has."""
    levels: dict[str, LevelSummary]

    @property
    def exit_status(self) -> int:
        return max([2 * bool(self.skipped), *(Verdict(verdict).exit_status for verdict in self.verdicts)])


@dataclass
class ProblemTally:
    jobs: int = 0
    faster_than: Counter[float] = field(default_factory=Counter)
    robustly_faster_than: Counter[float] = field(default_factory=Counter)
    faster_on_own_inputs: Counter[float] = field(default_factory=Counter)
    speedups: list[float] = field(default_factory=list)
    has_a_time: bool = False
    """Unlike `speedups`, this includes jobs that were refused for failing on another input distribution."""
    is_trivial: bool = False
    level: int | None = None


class Tally:
    def __init__(self) -> None:
        self.verdicts: Counter[Verdict] = Counter()
        self.problems: defaultdict[tuple[str, str], ProblemTally] = defaultdict(ProblemTally)
        self._failed_other_draws = self._missed_by_rounding = 0

    def add(self, result: Result, level: int | None = None) -> None:
        self.verdicts[result.verdict] += 1
        problem = self.problems[result.problem, result.problem_sha256]
        problem.jobs += 1
        problem.level = problem.level if level is None else level
        problem.is_trivial |= bool(result.trivial_answers)
        # Other input distributions are tried only on an entry that is right on the problem's own inputs.
        if result.accepted or (result.verdict is Verdict.WRONG_ANSWER and result.failed_draws):
            speedup = result.speedup or _speedup_of_cases(result)
            # fast_0 means only "correct", so a result counts for it even if it was not timed.
            beaten = [p for p in THRESHOLDS if p == 0 or (speedup or 0) > p]
            problem.faster_on_own_inputs.update(beaten)
            problem.faster_than.update(beaten if result.accepted else ())
            problem.robustly_faster_than.update(() if result.failed_draws else beaten)
            problem.has_a_time |= speedup is not None
            self._failed_other_draws += bool(result.failed_draws)
        elif result.verdict is Verdict.WRONG_ANSWER and result.passing_tolerance is not None:
            self._missed_by_rounding += 1
        if result.speedup:
            problem.speedups.append(result.speedup)

    def summary(self, resumed: int, skipped: tuple[str, ...], without_entry: Mapping[int, int]) -> Summary:
        """`without_entry` counts, by level, the problems that have no job. They count as failed."""
        tallies, problems_without_entry = self.problems.values(), sum(without_entry.values())
        problems = len(tallies) + problems_without_entry
        levels = sorted({it.level for it in tallies if it.level is not None} | without_entry.keys())
        shares = functools.partial(_shares, tallies, problems)
        return Summary(
            jobs=self.verdicts.total(),
            resumed=resumed,
            skipped=skipped,
            verdicts={verdict.value: self.verdicts[verdict] for verdict in Verdict if self.verdicts[verdict]},
            problems=problems,
            problems_without_entry=problems_without_entry,
            timed=sum(len(it.speedups) for it in tallies),
            fast_p=shares(lambda it: it.faster_than),
            best_fast_p=shares(lambda it: it.faster_than, of_the_best=True),
            geometric_mean_speedup=_mean_speedup(tallies),
            robust_fast_p=shares(lambda it: it.robustly_faster_than),
            no_robust_fast_p=shares(lambda it: it.faster_on_own_inputs),
            failed_other_draws=self._failed_other_draws,
            timed_on_trivial_problems=sum(len(it.speedups) for it in tallies if it.is_trivial),
            nontrivial_geometric_mean_speedup=_mean_speedup([it for it in tallies if not it.is_trivial]),
            missed_by_rounding=self._missed_by_rounding,
            pass_at_k=_pass_at_k(tallies, problems, self._fewest_jobs),
            levels={str(level): self._level(level, without_entry.get(level, 0)) for level in levels},
        )

    def fast_p_curve(self) -> list[tuple[float, float]]:
        """Each measured speed-up in rising order, with fast_p just below it."""
        steps = [(speedup, 1 / it.jobs) for it in self.problems.values() for speedup in it.speedups]
        passed, curve = 0.0, []
        for speedup, share_of_problem in sorted(steps, reverse=True):
            passed += share_of_problem
            curve.append((speedup, passed / len(self.problems)))
        return curve[::-1]

    @property
    def _fewest_jobs(self) -> int:
        return min((it.jobs for it in self.problems.values()), default=0)

    def _level(self, level: int, without_entry: int) -> LevelSummary:
        tallies = [it for it in self.problems.values() if it.level == level]
        problems = len(tallies) + without_entry
        return LevelSummary(
            problems=problems,
            jobs=sum(it.jobs for it in tallies),
            accepted=sum(it.faster_than[0] for it in tallies),
            fast_p=_shares(tallies, problems, lambda it: it.faster_than),
            pass_at_k=_pass_at_k(tallies, problems, self._fewest_jobs),
            geometric_mean_speedup=_mean_speedup(tallies),
        )


def _speedup_of_cases(result: Result) -> float | None:
    """A result that failed on another input distribution has no score, but its cases still have times."""
    timings = [case.timing for case in result.cases if case.timing]
    scoring = Scoring.of(result.cases, result.mean)
    score_us = scoring.score(timing.median_us for timing in timings)
    baseline_us = scoring.score(timing.baseline_us for timing in timings)
    return counted_speedup(result, baseline_us, score_us)


def speeds_are_unknown(
    tallies: Collection[ProblemTally],
    passes: Callable[[ProblemTally], Counter[float]] = lambda it: it.faster_than,
) -> bool:
    return any(passes(it)[0] for it in tallies) and not any(it.has_a_time for it in tallies)


def _shares(
    tallies: Collection[ProblemTally],
    problems: int,
    passes: Callable[[ProblemTally], Counter[float]],
    *,
    of_the_best: bool = False,
) -> dict[str, float | None]:
    speeds_unknown = speeds_are_unknown(tallies, passes)
    return {
        f"{p:g}": None
        if (p > 0 and speeds_unknown) or not problems
        else sum(passes(it)[p] > 0 if of_the_best else passes(it)[p] / it.jobs for it in tallies) / problems
        for p in THRESHOLDS
    }


def _pass_at_k(tallies: Collection[ProblemTally], problems: int, fewest: int) -> dict[str, float]:
    """The unbiased estimate: the fraction of all k-subsets of a problem's jobs that include a right one."""
    return {
        str(k): sum(1 - math.comb(it.jobs - it.faster_than[0], k) / math.comb(it.jobs, k) for it in tallies)
        / problems
        for k in sorted({*_USUAL_K, fewest})
        if 0 < k <= fewest and problems
    }


def _mean_speedup(tallies: Collection[ProblemTally]) -> float | None:
    speedups = [speedup for it in tallies for speedup in it.speedups]
    return statistics.geometric_mean(speedups) if speedups else None
