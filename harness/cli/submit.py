"""kh submit"""

from typing import Any

import click

from harness.cli import terminal
from harness.cli.options import (
    file_argument,
    json_option,
    judging_options,
    problem_argument,
    variant_options,
    with_place,
)
from harness.cli.place import Place
from harness.cli.result_view import errors_as_results, report_result
from harness.contest.submit import submit
from harness.core.options import Options, Variant
from harness.formats.catalog import read_entry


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
@problem_argument
@file_argument
@click.option(
    "--author", cls=_RequiredHere, required=True, help="Whose entry it is. On a server, the token says."
)
@click.option("--name", help="The entry's name.  [default: the file's or the folder's]")
@click.option(
    "--record/--no-record", default=True, help="--no-record stores the source alone, for a pull request."
)
@with_place("device", "scheduler", "server", "root")
@judging_options
@variant_options
@json_option
def command(
    problem_name: str,
    file: str,
    author: str | None,
    name: str | None,
    record: bool,
    place: Place,
    options: Options,
    variant: Variant,
    as_json: bool,
) -> int:
    """Judge an entry with hidden cases. If it passes, store its source and record its time.

    FILE is a Python file, a .cu file or a folder.
    """
    place.require_local("--no-record", not record)
    place.require_local("--no-robust", not options.robust)
    with errors_as_results(problem_name, [file], as_json):
        problem, entry = place.find_problem(problem_name, variant), read_entry(file)
        backend = place.open_backend()
    with terminal.progress() as on_progress:
        task = (problem, entry, options, on_progress)
        if place.remote:
            from harness.contest.remote import submit_to_server

            submitted = submit_to_server(place.remote, *task, author=author, name=name)
        else:
            submitted = submit(backend, place.root, *task, author=author or "", name=name, record=record)
    report_result(submitted.result, as_json, **({"error": submitted.error} if submitted.error else {}))
    for _, note in submitted.notes:
        terminal.say(note, console=terminal.err if as_json else terminal.out)
    if submitted.error:
        terminal.complain(submitted.error)
    return submitted.exit_status
