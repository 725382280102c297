"""Proving that a problem's check tells right from wrong."""

from harness.backends.evaluation import LocalEvaluator
from harness.backends.judge_pool import OnProgress
from harness.schema.problem import Problem
from harness.schema.verification import VerifyReport, VerifyRequest


def verify_problem(
    evaluator: LocalEvaluator, problem: Problem, on_progress: OnProgress | None = None
) -> VerifyReport:
    """The same problem and device give the same report. Raises ProblemError if the problem cannot run."""
    return evaluator.judges.run("verify", VerifyRequest(problem), VerifyReport, problem, on_progress)
