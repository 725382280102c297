"""kh eval"""

import dataclasses
from pathlib import Path

import click

from harness.board.store import Store
from harness.cli import judging
from harness.cli.options import device_option, json_option, judging_options, root_option, variant_options
from harness.evaluator.local import LocalEvaluator
from harness.formats.catalog import find_problem
from harness.model.errors import UsageError
from harness.model.options import Mode, Options
from harness.model.problem import Problem, Variant
from harness.model.submission import Submission
from harness.runtime.devices import resolve_device


@click.command("eval")
@click.argument("problem_name", metavar="PROBLEM")
@click.argument("files", nargs=-1, type=click.Path(readable=False))
@click.option(
    "--mode",
    type=click.Choice(["test", "benchmark", "leaderboard"]),
    default="benchmark",
    show_default=True,
    help="test: the test shapes. benchmark: also time the benchmark shapes. leaderboard: also hidden cases.",
)
@device_option
@judging_options
@variant_options
@root_option
@json_option
def command(
    problem_name: str,
    files: tuple[str, ...],
    mode: Mode,
    device: str,
    options: Options,
    variant: Variant,
    root: Path,
    as_json: bool,
) -> int:
    """Judge entries. With no file, judge every stored entry of the problem."""
    with judging.errors_as_results(problem_name, files, as_json):
        problem = find_problem(problem_name, root, variant)
        submissions = [Submission.read(path) for path in files or _stored_files(problem, root)]
        evaluator = LocalEvaluator(resolve_device(device), root)
    results = []
    with evaluator:
        for submission in submissions:
            results.append(
                judging.judge_one(evaluator, problem, submission, dataclasses.replace(options, mode=mode))
            )
            judging.report(results[-1], as_json)
    return judging.exit_status(results)


def _stored_files(problem: Problem, root: Path) -> list[str]:
    entries = Store(root).entries(problem.name)
    if not entries:
        raise UsageError(f"No entry for {problem.name} is stored in {root.resolve()}. Name a file to judge.")
    return [str(entry.path) for entry in entries]
