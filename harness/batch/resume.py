"""Picking a batch up from its results file."""

import contextlib
from dataclasses import dataclass

from harness.batch.job import Job, JobId, JobList, Loader, Rules
from harness.batch.results_file import ResultsFile
from harness.batch.summary import Tally
from harness.schema.errors import HarnessError, UsageError
from harness.schema.options import Options
from harness.schema.result import Result, Verdict


@dataclass(frozen=True)
class Resumption:
    pending: set[JobId]
    outdated: list[JobId]
    """Jobs whose entry or problem has changed since their result, which is kept all the same."""


@dataclass(frozen=True, slots=True)
class _Judged:
    problem: str
    mode: str
    baseline: str | None
    rules: str
    problem_sha256: str
    source_sha256: str


def resume(jobs: JobList, results: ResultsFile, loader: Loader, options: Options, tally: Tally) -> Resumption:
    """Adds the finished jobs' results to the tally, and readies the file for the remaining jobs."""
    pending = {job.id: job.place.level for job in jobs}
    judged: dict[JobId, _Judged] = {}
    dropped_lines = set()
    for number, job_id, rules, result in results.read():
        if job_id not in pending:
            continue
        if _is_provisional(result):
            dropped_lines.add(number)
            continue
        baseline = result.environment.settings.get("baseline")
        judged[job_id] = _Judged(
            result.problem,
            result.mode,
            baseline,
            _in_words(rules),
            result.problem_sha256,
            result.source_sha256,
        )
        tally.add(result, pending.pop(job_id))
    outdated = []
    for job in jobs:
        if then := judged.get(job.id):
            mode = job.options(options).mode
            _require_same(results, job.id, f"with --mode {then.mode}", f"with --mode {mode}")
            _require_same(results, job.id, then.rules, _in_words(loader.rules(job, options)))
            if _has_changed(job, then, loader, results):
                outdated.append(job.id)
    results.mend(dropped_lines)
    return Resumption(set(pending), outdated)


def _in_words(rules: Rules) -> str:
    flags = (
        f"--{name.replace('_', '-')}" + ("" if value is True else f" {float(value)}")
        for name, value in sorted(rules.items())
    )
    return f"with {' '.join(flags)}" if rules else "by the problem's own rules"


def _is_provisional(result: Result) -> bool:
    """The harness failed, or the problem could not even be read: the entry has not been judged yet."""
    return result.verdict is Verdict.HARNESS_ERROR or (
        result.verdict.exit_status == 3 and not result.problem_sha256
    )


def _has_changed(job: Job, judged: _Judged, loader: Loader, results: ResultsFile) -> bool:
    # A problem or an entry that has since been deleted does not count as changed.
    try:
        problem = loader.problem(job)
    except HarnessError:
        return False
    # A problem's name includes its precision, so this also catches a different --precision.
    _require_same(results, job.id, f"on {judged.problem}", f"on {problem.name}")
    if judged.baseline:
        now = f"with --baseline {problem.variant.baseline}"
        _require_same(results, job.id, f"with --baseline {judged.baseline}", now)
    with contextlib.suppress(HarnessError):
        if loader.entry(job, problem).sha256 != judged.source_sha256:
            return True
    return problem.sha256 != judged.problem_sha256


def _require_same(results: ResultsFile, job_id: JobId, then: str, now: str) -> None:
    """Refuses to resume with different settings, since one summary would then mix two experiments."""
    if then != now:
        raise UsageError(
            f"In '{results.path}', job {job_id!r} was judged {then}, and this batch would judge it {now}. "
            "Resume with the same jobs and options, or give another --out."
        )
