"""kh submit"""

from pathlib import Path
from typing import Any

import click

from harness.cli import judging, place, terminal
from harness.cli.completion import problem_names
from harness.cli.options import (
    device_option,
    json_option,
    judging_options,
    root_option,
    scheduler_option,
    server_option,
    variant_options,
)
from harness.contest.submit import submit
from harness.core.options import Options, Variant
from harness.formats.catalog import read_entry
from harness.run.opening import open_backend


class _RequiredHere(click.Option):
    """An option that is required unless a server is used."""

    def process_value(self, ctx: click.Context, value: Any) -> Any:
        try:
            return super().process_value(ctx, value)
        except click.MissingParameter:
            if not ctx.params.get("server"):
                raise
            return None


@click.command("submit")
@click.argument("problem_name", metavar="PROBLEM", shell_complete=problem_names)
@click.argument("file", type=click.Path(readable=False))
@click.option(
    "--author", cls=_RequiredHere, required=True, help="Whose entry it is. On a server, the token says."
)
@click.option("--name", help="The entry's name.  [default: the file's or the folder's]")
@click.option(
    "--record/--no-record", default=True, help="--no-record stores the source alone, for a pull request."
)
@device_option
@scheduler_option
@server_option
@judging_options
@variant_options
@root_option
@json_option
def command(
    problem_name: str,
    file: str,
    author: str | None,
    name: str | None,
    record: bool,
    device: str,
    scheduler: str | None,
    server: str | None,
    options: Options,
    variant: Variant,
    root: Path,
    as_json: bool,
) -> int:
    """Judge an entry with hidden cases. If it passes, store its source and record its time.

    FILE is a Python file, a .cu file or a folder.
    """
    place.refuse_with(server, {"--no-record": not record, "--no-robust": not options.robust})
    remote = place.connect(server, device, scheduler)
    with judging.errors_as_results(problem_name, [file], as_json):
        problem, entry = place.find_problem(remote, problem_name, root, variant), read_entry(file)
        backend = remote or open_backend(device, root, scheduler)
    with backend, terminal.progress() as on_progress:
        task = (problem, entry, options, on_progress)
        if remote:
            from harness.contest.remote import submit_to_server

            submitted = submit_to_server(remote, *task, author=author, name=name)
        else:
            submitted = submit(backend, root, *task, author=author or "", name=name, record=record)
    judging.report(submitted.result, as_json, **({"error": submitted.error} if submitted.error else {}))
    for _, note in submitted.notes:
        terminal.say(note, console=terminal.err if as_json else terminal.out)
    if submitted.error:
        terminal.complain(submitted.error)
    return submitted.exit_status
