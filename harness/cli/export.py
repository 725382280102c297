"""kh export"""

from pathlib import Path

import click

from harness.cli import terminal
from harness.cli.options import json_option, problem_argument, with_options, with_place
from harness.cli.place import Place
from harness.cli.result_view import show_result
from harness.contest.board.index import read_leaderboard
from harness.core.options import Options
from harness.core.tasks import Evaluate
from harness.formats.catalog import read_entry
from harness.host.devices import resolve_device


@click.command("export")
@problem_argument
@click.argument("file", metavar="[ENTRY]", required=False, type=click.Path(readable=False))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder for the package.")
@with_place("device", "root")
@with_options(Options, "timeout_s", "memory_gb", "require_sandbox")
@json_option
def command(
    problem_name: str, file: str | None, out: Path, place: Place, options: Options, as_json: bool
) -> int:
    """Judge an entry for use in a real program, and write it as a package that needs no harness.

    ENTRY is a Python file or a folder. By default it is the leader of this device's board.
    """
    # These load torch, which `kh --help` must not.
    from harness.models.export import export, package_name
    from harness.models.package import leader

    problem, device = place.find_problem(problem_name), resolve_device(place.device)
    if file is None:
        entry = leader(read_leaderboard(place.root, problem.name).boards, problem, device)[0]
    else:
        entry = read_entry(file)
    with terminal.progress() as on_progress:
        trials = dict(
            export(place.open_backend(), device, Evaluate(problem, entry, options), out, on_progress)
        )
    *_, last = trials.values()
    if as_json:
        terminal.print_json({"package": package_name(problem) if last.accepted else None, "trials": trials})
        return last.verdict.exit_status
    ending = "refused" if last.verdict.exit_status == 1 else "not finished"
    for way, result in trials.items():
        outcome = ending if result is last else f"skipped. {result.message}"
        terminal.say(terminal.text(f"{way}: ", "bold"), result.message if result.accepted else outcome)
    if last.accepted:
        terminal.say(
            f"Wrote {out} from {entry.path}.\n"
            f"Install it with pip, then: from {package_name(problem)} import kernel"
        )
    else:
        show_result(last)
        terminal.say("Nothing was written.")
    return last.verdict.exit_status
