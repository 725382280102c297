"""kh rejudge"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import click

from harness.backends.backend import Backend, open_evaluator
from harness.board.backlog import Candidate, candidates
from harness.board.boards import Leaderboard, read_leaderboard
from harness.cli import judging, terminal
from harness.cli.cluster_options import scheduler_option
from harness.cli.completion import problem_names
from harness.cli.options import device_option, json_option, judging_options, root_option
from harness.cli.rejudge_view import Outcome, report_moves
from harness.formats.catalog import find_problem
from harness.schema.entry import Entry
from harness.schema.errors import HarnessError, UsageError
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.timestamps import read_timestamp
from harness.store.arrival import is_shallow_clone
from harness.store.workspace import Store

_EMPTY_ENTRY = Entry("device check", "def custom_kernel(data):\n    return None\n")


@click.command("rejudge")
@click.argument("problem_name", metavar="[PROBLEM]", required=False, shell_complete=problem_names)
@click.option("--all", "everything", is_flag=True, help="Judge fresh entries too, and pool the new runs.")
@click.option(
    "--received",
    metavar="TIME",
    type=read_timestamp,
    help="When the sources that have no record came in, as 2030-06-30T12:00Z.  [default: when merged]",
)
@device_option
@scheduler_option
@judging_options
@root_option
@json_option
def command(
    problem_name: str | None,
    everything: bool,
    received: str | None,
    device: str,
    scheduler: str | None,
    options: Options,
    root: Path,
    as_json: bool,
) -> int:
    """Judge the stored entries that are stale, or have no record, on this device. Show what moved.

    Exit status: 1 if an entry failed, which is recorded too; 3 if one could not be judged.
    """
    if options.seed is not None or not options.static_checks:
        raise UsageError("A record needs secret inputs and the static checks. Use kh eval to replay a run.")
    if not root.is_dir():
        raise UsageError(f"There is no workspace '{root}'.")
    chosen = None if problem_name is None else _chosen_problem(problem_name, root)
    before = read_leaderboard(root, chosen.name if chosen else None)
    found = list(candidates(root, before, chosen))
    stored = [it for it in found if isinstance(it, Candidate)]
    unloadable = list(dict.fromkeys(it for it in found if isinstance(it, str)))
    for warning in (*before.warnings, *unloadable):
        terminal.warn(warning)
    if before.competition.deadline and not received and is_shallow_clone(root):
        terminal.warn("This clone is shallow, so a new entry may seem later than it was. Fetch the history.")
    outcomes, observed = [], ""
    if stored:
        with open_evaluator(device, root, scheduler) as evaluator:
            observed = _observed_device(evaluator, [it.problem for it in stored])
            for candidate in stored:
                row = candidate.row(before, observed)
                if everything or row is None or row.stale:
                    outcomes.append(_judge(candidate, evaluator, observed, options, before, root, received))
    report_moves(outcomes, before, read_leaderboard(root, chosen.name if chosen else None), observed, as_json)
    return max([3 if unloadable else 0, *(outcome.exit_status for outcome in outcomes)])


def _chosen_problem(problem_name: str, root: Path) -> Problem:
    try:
        return find_problem(problem_name, root)
    except UsageError:
        # One that was loaded by path can be named as its board is.
        if problem_name in Store(root).problem_names():
            for board in read_leaderboard(root, problem_name).boards:
                if board.current:
                    return board.current
        raise


def _observed_device(evaluator: Backend, problems: Sequence[Problem]) -> str:
    """Only a judge knows the name of its board, and on a cluster it takes a job to reach one."""
    for problem in {it.sha256: it for it in problems}.values():
        result = evaluator.evaluate(problem, _EMPTY_ENTRY, Options(mode="test", static_checks=False))
        if result.environment.device:
            return result.environment.device
    raise HarnessError(f"Nothing can be judged here. {result.message}\n{result.detail}".strip())


def _judge(
    candidate: Candidate,
    evaluator: Backend,
    observed: str,
    options: Options,
    before: Leaderboard,
    root: Path,
    received: str | None,
) -> Outcome:
    problem, entry = candidate.problem, candidate.entry
    try:
        submission = candidate.read(root)
    except UsageError as error:
        return Outcome(candidate, observed, None, None, str(error))
    submitted_at = candidate.submitted_at(before, submission, received)
    result = judging.judge_one(
        evaluator, problem, submission, dataclasses.replace(options, mode="leaderboard")
    )
    if not result.environment.device:
        # The static checks refused it before it reached a judge.
        environment = dataclasses.replace(result.environment, device=observed)
        result = dataclasses.replace(result, environment=environment)
    record = None
    if result.score_us is not None or result.verdict.exit_status == 1:
        record = Store(root).save_record(
            result,
            entry.author,
            entry.name,
            submission,
            submitted_at=submitted_at,
            origin=candidate.origin,
            variant=problem.variant,
        )
    return Outcome(candidate, result.environment.device, result.verdict, record, result.message)
