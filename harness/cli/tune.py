"""kh tune"""

import dataclasses
import time
from pathlib import Path

import click

from harness.backends.evaluation import LocalEvaluator
from harness.board.render.figures import microseconds
from harness.cli import judging, terminal
from harness.cli.completion import problem_names
from harness.cli.options import device_option, json_option, judging_options, positive_number, root_option
from harness.formats.catalog import find_problem
from harness.host.atomic_file import write_atomically
from harness.host.devices import resolve_device
from harness.schema.entry import Entry
from harness.schema.errors import HarnessError, UnsupportedError, UsageError
from harness.schema.options import Options
from harness.schema.problem import Case, Problem
from harness.tuning.journal import Outcome
from harness.tuning.tuner import Tuner

DEFAULT_BUDGET_S = 600.0
budget_option = positive_number(
    "--budget", "budget_s", metavar="SECONDS", help=f"For all of the tuning.  [default: {DEFAULT_BUDGET_S:g}]"
)
out_option = click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the tuned entry here, and leave FILE alone.",
)


@click.command("tune")
@click.argument("problem_name", metavar="PROBLEM", shell_complete=problem_names)
@click.argument("file", type=click.Path(readable=False))
@budget_option
@out_option
@click.option(
    "--shape", "shapes", type=int, multiple=True, metavar="N", help="Only the Nth benchmark shape, from 1."
)
@device_option
@judging_options
@root_option
@json_option
def command(
    problem_name: str,
    file: str,
    budget_s: float | None,
    out: Path | None,
    shapes: tuple[int, ...],
    device: str,
    options: Options,
    root: Path,
    as_json: bool,
) -> int:
    """Tune a Helion entry for each benchmark shape, and write its SHAPE_CONFIGS back."""
    problem = find_problem(problem_name, root)
    with LocalEvaluator(resolve_device(device), root) as evaluator:
        return tune_file(evaluator, problem, file, options, budget_s, out, shapes, as_json)


def tune_file(
    evaluator: LocalEvaluator,
    problem: Problem,
    file: str,
    options: Options,
    budget_s: float | None,
    out: Path | None,
    shapes: tuple[int, ...],
    as_json: bool,
) -> int:
    deadline = time.monotonic() + (budget_s or DEFAULT_BUDGET_S)
    cases, submission = _chosen_cases(problem, shapes), Entry.read(file)
    original = Path(file).read_bytes()
    tuner = Tuner(evaluator, problem, original, file, options)
    if not evaluator.device.is_gpu:
        raise UnsupportedError("Tuning needs a GPU, and none is in use.")
    before = judging.judge_one(evaluator, problem, submission, dataclasses.replace(options, mode="test"))
    if not before.accepted:
        judging.report(before, as_json)
        return before.verdict.exit_status
    if tuner.journal.outcomes:
        terminal.say(f"Resuming: {len(tuner.journal.outcomes)} shape(s) are done.", console=terminal.err)
    with terminal.progress("tuning") as on_progress:
        for outcome in tuner.tune(cases, deadline, on_progress):
            terminal.say(f"{outcome.label}: {outcome.note}", console=terminal.err)

    outcomes = [tuner.journal.outcomes.get(case.label) for case in cases]
    tuned, target = tuner.tuned_source(), (out or Path(file))
    if tuned != original:
        after = judging.judge_one(evaluator, problem, Entry.from_bytes(tuned, str(target)), options)
        if not after.accepted:
            tuner.journal.discard()
            raise HarnessError(f"Nothing was written, because the tuned entry fails: {after.message}")
    if out is None and Path(file).read_bytes() != original:
        raise HarnessError(
            f"Nothing was written, because {file} was edited meanwhile. Undo that, and run again."
        )
    if out or tuned != original:
        write_atomically(target.resolve(), tuned)
    if all(outcomes):
        tuner.journal.discard()
    shown = [
        it or Outcome(case.label, "kept: the budget ran out")
        for case, it in zip(cases, outcomes, strict=True)
    ]
    _show(shown, target if out or tuned != original else None, as_json)
    return 3 if all(outcome.failed for outcome in shown) else 0


def _chosen_cases(problem: Problem, numbers: tuple[int, ...]) -> list[Case]:
    cases = problem.cases_of("benchmark")
    if not all(1 <= number <= len(cases) for number in numbers):
        raise UsageError(
            f"--shape takes a number from 1 to {len(cases)}; `kh show` lists the benchmark shapes."
        )
    return [case for number, case in enumerate(cases, 1) if not numbers or number in numbers]


def _show(outcomes: list[Outcome], written: Path | None, as_json: bool) -> None:
    if as_json:
        terminal.print_json({"shapes": outcomes, "written": str(written) if written else None})
        return
    table = terminal.table("shape", ">tried", ">old us", ">winner us", "config")
    for outcome in outcomes:
        times = (outcome.measured.first_us, outcome.measured.second_us) if outcome.measured else (None, None)
        label, note = terminal.text(outcome.label), terminal.text(outcome.note)
        table.add_row(label, str(outcome.configs_tried), *map(microseconds, times), note)
    terminal.out.print(table)
    terminal.say(f"Wrote {written}" if written else "The file is unchanged.")
