"""kh list"""

from pathlib import Path
from typing import Any

import click

from harness.cli import terminal
from harness.cli.options import json_option, root_option
from harness.formats import catalog
from harness.formats.needs import why_unsupported
from harness.host.devices import resolve_device
from harness.schema.errors import HarnessError, UsageError
from harness.schema.problem import Problem
from harness.store.workspace import Store


@click.command("list")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(exists=True, path_type=Path))
@root_option
@json_option
def command(folder: Path | None, root: Path, as_json: bool) -> None:
    """List the problems, or those under DIR, such as a clone of GPU MODE's or KernelBench's."""
    if folder is None:
        paths = [*catalog.problem_paths(root).values(), *catalog.outside_paths(root)]
    elif not (paths := list(catalog.paths_under(folder))):
        raise UsageError(f"'{folder}' holds no problem: no problem.toml, task.yml or KernelBench file.")
    rows, broken = [], []
    for path in paths:
        try:
            rows.append(_row(catalog.describe(path), path, root))
        except HarnessError as error:
            broken.append({"name": path.name, "error": str(error)})
            terminal.warn(str(error))
    if as_json:
        terminal.print_json({"problems": rows, "broken": broken})
        return
    # Under DIR, the path is what one types to name a problem.
    keys = ("path", "name") if folder else ("name", "title")
    headings = ("path", "problem") if folder else ("problem", "title")
    table = terminal.table(*headings, ">tests", ">benchmarks", ">entries")
    for row in rows:
        table.add_row(*(terminal.text(row[key]) for key in (*keys, "tests", "benchmarks", "entries")))
    terminal.out.print(table)
    unsupported = [row for row in rows if row["unsupported"]]
    for row in unsupported:
        terminal.say(terminal.text("unsupported: ", "yellow"), f"{row['name']} {row['unsupported']}.")
    if folder:
        terminal.say(f"{len(rows)} problem(s), {len(unsupported)} of them unsupported on this machine.")


def _row(problem: Problem, path: Path, root: Path) -> dict[str, Any]:
    return {
        "name": problem.name,
        "title": problem.title,
        "format": problem.format,
        "path": str(path),
        "tests": len(problem.cases_of("test")),
        "benchmarks": len(problem.cases_of("benchmark")),
        "entries": len(Store(root).entries(problem.name)),
        "unsupported": why_unsupported(problem, resolve_device("auto")),
    }
