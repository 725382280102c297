"""Proving that a problem's check tells right from wrong."""

from harness.evaluator.judge_pool import OnProgress
from harness.evaluator.local import LocalEvaluator
from harness.model.problem import Problem
from harness.model.verification import VerifyReport, VerifyRequest


def verify_problem(
    evaluator: LocalEvaluator, problem: Problem, on_progress: OnProgress | None = None
) -> VerifyReport:
    """The same problem and device give the same report. Raises ProblemError if the problem cannot run."""
    return evaluator.judges.run("verify", VerifyRequest(problem), VerifyReport, problem, on_progress)
