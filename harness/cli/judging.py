"""What `eval` and `submit` share: finding the problem and the device, and judging with progress."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from harness.backends.backend import Backend
from harness.backends.evaluation import unjudged
from harness.cli import terminal
from harness.cli.result_view import show_result
from harness.schema.codec import encode
from harness.schema.entry import Entry
from harness.schema.errors import HarnessError, ProblemError, UnsupportedError
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.result import Result, Verdict


def judge_one(evaluator: Backend, problem: Problem, submission: Entry, options: Options) -> Result:
    with terminal.progress(Path(submission.path).name) as on_progress:
        return evaluator.evaluate(problem, submission, options, on_progress)


def report(result: Result, as_json: bool, **further_keys: object) -> None:
    if as_json:
        terminal.print_json(encode(result) | further_keys)
    else:
        show_result(result)


@contextlib.contextmanager
def errors_as_results(problem_name: str, files: Sequence[str], as_json: bool) -> Iterator[None]:
    """With --json, a broken problem or a missing GPU still gives a result for each entry."""
    try:
        yield
    except (ProblemError, UnsupportedError) as error:
        if not as_json:
            raise
        _report_error(error, problem_name, files)


def _report_error(error: HarnessError, problem_name: str, files: Sequence[str]) -> None:
    terminal.complain(str(error))
    for file in files or [""]:
        report(unjudged(problem_name, file, Verdict.of_error(error), str(error)), as_json=True)
    raise click.exceptions.Exit(3)
