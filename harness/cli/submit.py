"""kh submit"""

import dataclasses
from pathlib import Path

import click

from harness.backends.backend import open_evaluator
from harness.board.boards import read_leaderboard
from harness.board.render import figures
from harness.cli import judging, terminal
from harness.cli.cluster_options import scheduler_option
from harness.cli.completion import problem_names
from harness.cli.options import device_option, json_option, judging_options, root_option, variant_options
from harness.formats.catalog import find_problem
from harness.schema.entry import Entry
from harness.schema.errors import UsageError
from harness.schema.options import Options
from harness.schema.problem import Variant
from harness.schema.result import Result, Verdict
from harness.schema.timestamps import now
from harness.store.arrival import arrival_time
from harness.store.competition import read_competition
from harness.store.names import checked_name
from harness.store.origins import Origins
from harness.store.workspace import Store


@click.command("submit")
@click.argument("problem_name", metavar="PROBLEM", shell_complete=problem_names)
@click.argument("file", type=click.Path(readable=False))
@click.option("--author", required=True, help="Whose entry it is.")
@click.option("--name", help="The entry's name.  [default: the file's]")
@click.option(
    "--record/--no-record", default=True, help="--no-record stores the source alone, for a pull request."
)
@device_option
@scheduler_option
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
    scheduler: str | None,
    options: Options,
    variant: Variant,
    root: Path,
    as_json: bool,
) -> int:
    """Judge an entry with hidden cases. If it passes, store its source and record its time."""
    store = Store(root)
    with judging.errors_as_results(problem_name, [file], as_json):
        problem = find_problem(problem_name, root, variant)
        submission = Entry.read(file)
        author = checked_name(author, "author")
        name = checked_name(Path(file).stem if name is None else name, "entry's name")
        submitted_at = _submitted_at(root, store.place_for(problem.name, author, name), submission)
        evaluator = open_evaluator(device, root, scheduler)
    with evaluator:
        result = judging.judge_one(
            evaluator, problem, submission, dataclasses.replace(options, mode="leaderboard")
        )
    # Stored before anything is printed, so that a closed pipe loses nothing.
    lines = ["Nothing was stored."]
    # Without a GPU, a CUDA entry can still go into a pull request: it is judged after the merge.
    unchecked = result.verdict is Verdict.UNSUPPORTED and not record
    if result.accepted or unchecked:
        path, kept = store.replace_source(problem.name, author, name, submission)
        lines = [f"Stored {path}" + (", though it could not be run here" if unchecked else "")]
        lines += [f"The source that it replaced is kept as {kept}"] if kept else []
        if reason := _why_not_recorded(result, options, record):
            lines.append(f"Not recorded: {reason}.")
        else:
            origin = Origins(root).origin_to_record(problem)
            path = store.save_record(
                result,
                author,
                name,
                submission,
                submitted_at=submitted_at,
                origin=origin,
                variant=problem.variant,
            )
            lines += [f"Recorded {path}", *_standing(root, problem.name, path)]
    judging.report(result, as_json)
    for line in lines:
        terminal.say(line, console=terminal.err if as_json else terminal.out)
    return result.verdict.exit_status


def _submitted_at(root: Path, place: Path, submission: Entry) -> str:
    """Now, before the judging, unless this very source is stored already."""
    competition, moment = read_competition(root), now()
    stored = Entry.read(place).source if place.is_file() else None
    if stored == submission.source:
        moment = min(moment, arrival_time(place))
    if competition.deadline and competition.is_late(moment):
        passed = f"The deadline, {figures.moment(competition.deadline)}, has passed"
        if stored not in (None, submission.source):
            raise UsageError(f"{passed}, and a late entry cannot replace {place}. Give it another --name.")
        terminal.warn(f"{passed}. A new entry is shown, but not ranked.")
    return moment


def _why_not_recorded(result: Result, options: Options, record: bool) -> str | None:
    if not record:
        return "--no-record was given"
    if options.seed is not None:
        return "with --seed, the inputs were not secret"
    if not options.static_checks:
        return "the static checks were off"
    return "it was not timed, which needs a GPU" if result.score_us is None else None


def _standing(root: Path, problem_name: str, record: Path) -> list[str]:
    for board in read_leaderboard(root, problem_name).boards:
        for row in board.rows:
            if row.latest.path == str(record):
                place = f"Rank {row.rank}" if row.rank else f"Not ranked, as {row.reason}"
                runs = figures.counted(len(row.pool), "run")
                return [f"{place}: {figures.microseconds(row.score_us)} us over {runs} on {board.setting}."]
    return []
