"""kh list"""

from pathlib import Path

import click

from harness.board.store import Store
from harness.cli import terminal
from harness.cli.options import json_option, root_option
from harness.formats import catalog
from harness.model.errors import HarnessError


@click.command("list")
@root_option
@json_option
def command(root: Path, as_json: bool) -> None:
    """List the problems."""
    rows, broken = [], []
    for name, path in catalog.problem_paths(root).items():
        try:
            problem = catalog.describe(path)
        except HarnessError as error:
            broken.append({"name": name, "error": str(error)})
            terminal.warn(str(error))
            continue
        rows.append(
            {
                "name": name,
                "title": problem.title,
                "tests": len(problem.cases_of("test")),
                "benchmarks": len(problem.cases_of("benchmark")),
                "entries": len(Store(root).entries(name)),
            }
        )
    if as_json:
        terminal.print_json({"problems": rows, "broken": broken})
        return
    table = terminal.table("problem", "title", ">tests", ">benchmarks", ">entries")
    for row in rows:
        table.add_row(*map(terminal.text, row.values()))
    terminal.out.print(table)
