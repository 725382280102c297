"""kh submit"""

import dataclasses
from pathlib import Path

import click

from harness.board.names import checked_name
from harness.board.store import Store
from harness.cli import judging, terminal
from harness.cli.options import device_option, json_option, judging_options, root_option, variant_options
from harness.evaluator.local import LocalEvaluator
from harness.formats.catalog import find_problem
from harness.model.options import Options
from harness.model.problem import Variant
from harness.model.result import Result
from harness.model.submission import Submission
from harness.runtime.devices import resolve_device


@click.command("submit")
@click.argument("problem_name", metavar="PROBLEM")
@click.argument("file", type=click.Path(readable=False))
@click.option("--author", required=True, help="Whose entry it is.")
@click.option("--name", help="The entry's name.  [default: the file's]")
@click.option(
    "--record/--no-record", default=True, help="--no-record stores the source alone, for a pull request."
)
@device_option
@judging_options
@variant_options
@root_option
@json_option
def command(
    problem_name: str,
    file: str,
    author: str,
    name: str | None,
    record: bool,
    device: str,
    options: Options,
    variant: Variant,
    root: Path,
    as_json: bool,
) -> int:
    """Judge an entry with hidden cases. If it passes, store its source and record its time."""
    with judging.errors_as_results(problem_name, [file], as_json):
        problem = find_problem(problem_name, root, variant)
        submission = Submission.read(file)
        author = checked_name(author, "author")
        name = checked_name(Path(file).stem if name is None else name, "entry's name")
        evaluator = LocalEvaluator(resolve_device(device), root)
    with evaluator:
        result = judging.judge_one(
            evaluator, problem, submission, dataclasses.replace(options, mode="leaderboard")
        )
    judging.report(result, as_json)
    console = terminal.err if as_json else terminal.out
    if not result.accepted:
        terminal.say("Nothing was stored.", console=console)
        return result.verdict.exit_status
    store = Store(root)
    terminal.say(f"Stored {store.save_source(problem.name, author, name, submission)}", console=console)
    if reason := _why_not_recorded(result, options, record):
        terminal.say(f"Not recorded: {reason}.", console=console)
    else:
        terminal.say(f"Recorded {store.save_record(result, author, name, submission)}", console=console)
    return 0


def _why_not_recorded(result: Result, options: Options, record: bool) -> str | None:
    if not record:
        return "--no-record was given"
    if options.seed is not None:
        return "with --seed, the inputs were not secret"
    if not options.static_checks:
        return "the static checks were off"
    return "it was not timed, which needs a GPU" if result.score_us is None else None
