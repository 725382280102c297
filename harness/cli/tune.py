"""kh tune"""

from pathlib import Path

import click

from harness.cli import terminal
from harness.cli.options import (
    file_argument,
    json_option,
    judging_options,
    positive_number,
    problem_argument,
    with_place,
)
from harness.cli.place import Place
from harness.cli.result_view import report_result
from harness.core.figures import microseconds
from harness.core.options import Options
from harness.core.result import Result
from harness.run.tuning.tuner import DEFAULT_BUDGET_S, Tuned, tune

budget_option = positive_number(
    "--budget", "budget_s", metavar="SECONDS", help=f"For all of the tuning.  [default: {DEFAULT_BUDGET_S:g}]"
)
out_option = click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="Write the tuned entry here, and leave FILE alone.",
)


@click.command("tune")
@problem_argument
@file_argument
@budget_option
@out_option
@click.option(
    "--shape", "shapes", type=int, multiple=True, metavar="N", help="Only the Nth benchmark shape, from 1."
)
@with_place("device", "scheduler", "root")
@judging_options
@json_option
def command(
    problem_name: str,
    file: str,
    budget_s: float | None,
    out: Path | None,
    shapes: tuple[int, ...],
    place: Place,
    options: Options,
    as_json: bool,
) -> int:
    """Tune a Helion entry for each benchmark shape, and write its SHAPE_CONFIGS back."""
    problem, backend = place.find_problem(problem_name), place.open_backend()
    with terminal.progress() as on_progress:
        tuned = tune(backend, problem, file, options, on_progress, budget_s=budget_s, out=out, shapes=shapes)
    return report(tuned, as_json)


def report(tuned: Tuned | Result, as_json: bool) -> int:
    if isinstance(tuned, Result):
        report_result(tuned, as_json)
        return tuned.verdict.exit_status
    if as_json:
        terminal.print_json(
            {"shapes": tuned.shapes, "written": str(tuned.written) if tuned.written else None}
        )
    else:
        _show(tuned)
    return 3 if all(outcome.failed for outcome in tuned.shapes) else 0


def _show(tuned: Tuned) -> None:
    rows = []
    for outcome in tuned.shapes:
        times = (outcome.measured.first_us, outcome.measured.second_us) if outcome.measured else (None, None)
        rows.append((outcome.label, outcome.configs_tried, *map(microseconds, times), outcome.note))
    terminal.print_table(("shape", ">tried", ">old us", ">winner us", "config"), rows)
    terminal.say(f"Wrote {tuned.written}" if tuned.written else "The entry is unchanged.")
