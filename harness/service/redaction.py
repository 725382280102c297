"""What is removed from a problem, a result or a progress step before an entrant sees it.

An entry that has seen a hidden case can leak it through anything that it controls: its log, an exception, a
wrong answer, a kernel's name. So after that point, only text that the judge wrote is passed on.
"""

import dataclasses
from typing import TypeVar

from harness.core.compilation import CompileReport
from harness.core.problem import Problem
from harness.core.result import NOT_CONFIRMED, CaseResult, Result
from harness.core.tasks import Progress
from harness.core.verdict import Finding, Verdict

R = TypeVar("R", bound=Result)
OUR_FAULTS = (Verdict.HARNESS_ERROR, Verdict.PROBLEM_ERROR)
"""Their messages quote the server's paths and the problem's code."""
OUR_FAULT = (
    "The server could not judge it, which is no fault of the entry. Send it again, or tell an organiser."
)
_HARMLESS_SUBJECTS = ("other draws", "for the GPU", "the reference", "the reference and the floor")
_WHAT_IT_DID = {
    Verdict.WRONG_ANSWER: "gave a wrong answer",
    Verdict.RULE_VIOLATION: "broke a rule",
    Verdict.COMPILE_ERROR: "did not compile",
    Verdict.RUNTIME_ERROR: "raised an error or crashed",
    Verdict.TIMEOUT: "ran out of time",
    Verdict.MEMORY_LIMIT: "ran out of memory",
}


def public_problem(problem: Problem) -> Problem:
    return dataclasses.replace(
        problem,
        origin=problem.name,
        files={name: problem.files[name] for name in problem.public_files},
        cases=tuple(case for case in problem.cases if case.kind != "hidden"),
    )


def public_result(result: R, own_seed: int | None = None) -> R:
    """The result as the entry's own team may see it. `own_seed` is the seed that the team chose, if any."""
    result = dataclasses.replace(result, seed=own_seed, replay=None, debug=None)
    if result.mode == "leaderboard":
        result = dataclasses.replace(result, log="")
    if any(case.kind == "hidden" for case in result.cases):
        result = dataclasses.replace(
            result,
            message=result.message if result.accepted else _failure_in_our_words(result),
            detail="",
            findings=tuple(filter(None, map(_finding_in_our_words, result.findings))),
            cases=_public_cases(result),
            passing_tolerance=None,
            counters=None,
        )
    if result.verdict in OUR_FAULTS:
        result = dataclasses.replace(result, message=OUR_FAULT, detail="", log="")
    return result


def public_report(report: CompileReport) -> CompileReport:
    return (
        dataclasses.replace(report, message=OUR_FAULT, detail="") if report.failure in OUR_FAULTS else report
    )


def public_step(step: Progress, problem: Problem) -> Progress | None:
    """Redact a step of a run with hidden cases, since it may name the case or one of the entry's kernels."""
    if step.kind != "step":
        return None
    doing, _, subject = step.text.partition(" ")
    public = [it.label for it in problem.cases if it.kind != "hidden"]
    if subject in (*public, *_HARMLESS_SUBJECTS):
        return step
    return dataclasses.replace(step, text="checking a hidden case" if doing == "checking" else doing)


def _failure_in_our_words(result: Result) -> str:
    failed = next((case for case in result.cases if not case.passed), None)
    did = f"The entry {_WHAT_IT_DID.get(result.verdict, 'could not be judged')}"
    if failed and failed.kind == "hidden":
        return (
            f"{did} on a hidden case. Nothing of such a case is shown: try shapes other than the listed ones."
        )
    where = f" on {failed.label}" if failed else ""
    return f"{did}{where}, after it had seen hidden cases. Run it in the mode benchmark to see why."


def _finding_in_our_words(finding: Finding) -> Finding | None:
    """A finding with a line number is the linter's, and is safe. A worker could forge other warnings."""
    if finding.line is not None:
        return finding
    if finding.severity == "error":
        return dataclasses.replace(finding, message=f"The entry broke the rule {finding.rule}.")
    if finding.rule == NOT_CONFIRMED:
        message = (
            "The judge's own clock did not confirm the time on a shape, so that time may have been raised."
        )
        return Finding(
            NOT_CONFIRMED, "warning", message, remedy="Return new tensors, and do not wait for the GPU."
        )
    return None


def _public_cases(result: Result) -> tuple[CaseResult, ...]:
    cases: list[CaseResult] = []
    for case in result.cases:
        if case.kind == "hidden":
            number = 1 + sum(it.kind == "hidden" for it in cases)
            case = dataclasses.replace(case, label=f"number {number}", shape={})
        timing = case.timing and dataclasses.replace(case.timing, kernels=(), profile=None)
        cases.append(dataclasses.replace(case, timing=timing))
    return tuple(cases)
