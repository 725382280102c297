"""kh list"""

from collections.abc import Sequence
from pathlib import Path

import click

from harness.cli import terminal
from harness.cli.options import json_option, with_place
from harness.cli.place import Place
from harness.contest.browse import ProblemRow, list_problems


@click.command("list")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(exists=True, path_type=Path))
@with_place("server", "root")
@json_option
def command(folder: Path | None, place: Place, as_json: bool) -> None:
    """List the problems, or those under DIR, such as a clone of GPU MODE's or KernelBench's."""
    place.require_local("DIR", folder)
    if place.remote:
        from harness.contest.remote import server_problems

        listed = server_problems(place.remote)
    else:
        listed = list_problems(place.root, folder)
    for broken in listed.broken:
        terminal.warn(broken.error)
    if as_json:
        terminal.print_json(listed)
    else:
        _show(listed.problems, by_path=folder is not None)


def _show(rows: Sequence[ProblemRow], *, by_path: bool) -> None:
    # Under DIR, the path is what one types to name a problem.
    headings = ("path", "problem") if by_path else ("problem", "title")
    cells = []
    for row in rows:
        names = (row.path, row.name) if by_path else (row.name, row.title)
        cells.append((*names, row.tests, row.benchmarks, row.entries))
    terminal.print_table((*headings, ">tests", ">benchmarks", ">entries"), cells)
    unsupported = [row for row in rows if row.unsupported]
    for row in unsupported:
        terminal.say(terminal.text("unsupported: ", "yellow"), f"{row.name} {row.unsupported}.")
    if by_path:
        terminal.say(f"{len(rows)} problem(s), {len(unsupported)} of them unsupported on this machine.")
