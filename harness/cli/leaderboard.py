"""kh leaderboard"""

from pathlib import Path

import click

from harness.board.ranking import build_boards
from harness.board.store import Store
from harness.cli import terminal
from harness.cli.options import json_option, root_option
from harness.formats.catalog import find_problem


@click.command("leaderboard")
@click.argument("problem_name", metavar="[PROBLEM]", required=False)
@root_option
@json_option
def command(problem_name: str | None, root: Path, as_json: bool) -> None:
    """Show the recorded times: one board for each problem and device."""
    records, skipped = Store(root).records(find_problem(problem_name, root).name if problem_name else None)
    for file in skipped:
        terminal.warn(f"Skipped {file.path}: {file.reason}.")
    boards = build_boards(records)
    if as_json:
        terminal.print_json({"boards": boards})
        return
    if not boards:
        terminal.say("Nothing is recorded yet. `kh submit` records an entry.")
    for board in boards:
        columns = (">rank", "author", "entry", "language", ">score us", ">kernel us", ">speed-up", ">/ floor")
        table = terminal.table(*columns, title=f"{board.problem} on {board.device}")
        for row in board.entries:
            table.add_row(
                *map(terminal.text, (row.rank, row.author, row.name, row.language)),
                *map(terminal.microseconds, (row.score_us, row.kernel_us)),
                terminal.ratio(row.baseline_us, row.score_us),
                terminal.ratio(row.score_us, row.floor_us),
            )
        terminal.out.print(table)
