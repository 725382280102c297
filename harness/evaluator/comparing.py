"""Asking the judge to time two entries in turns."""

from harness.evaluator.judge_pool import OnProgress
from harness.evaluator.local import LocalEvaluator
from harness.model.comparison import Comparison, ComparisonRequest
from harness.model.options import Options
from harness.model.problem import Problem
from harness.model.submission import Submission
from harness.rules.lint import lint


def compare_entries(
    evaluator: LocalEvaluator,
    problem: Problem,
    pair: tuple[Submission, Submission],
    options: Options,
    labels: tuple[str, ...] = (),
    on_progress: OnProgress | None = None,
) -> Comparison:
    """Raises a HarnessError, with the judge's message, if either entry fails on the way."""
    first, second = (evaluator.job(problem, it, options, lint(problem, it, rules=False)) for it in pair)
    return evaluator.judges.run(
        "compare", ComparisonRequest(first, second, labels), Comparison, problem, on_progress
    )
