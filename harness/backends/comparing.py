"""Asking the judge to time two entries in turns."""

from harness.backends.evaluation import LocalEvaluator
from harness.backends.judge_pool import OnProgress
from harness.lint.report import lint
from harness.schema.comparison import Comparison, ComparisonRequest
from harness.schema.entry import Entry
from harness.schema.options import Options
from harness.schema.problem import Problem


def compare_entries(
    evaluator: LocalEvaluator,
    problem: Problem,
    pair: tuple[Entry, Entry],
    options: Options,
    labels: tuple[str, ...] = (),
    on_progress: OnProgress | None = None,
) -> Comparison:
    """Raises a HarnessError, with the judge's message, if either entry fails on the way."""
    first, second = (evaluator.job(problem, it, options, lint(problem, it, rules=False)) for it in pair)
    return evaluator.judges.run(
        "compare", ComparisonRequest(first, second, labels), Comparison, problem, on_progress
    )
