"""kh leaderboard"""

from pathlib import Path

import click

from harness.board.boards import Leaderboard, read_leaderboard
from harness.board.ranking import headline_rows
from harness.board.render import figures
from harness.board.render.json_view import board_json
from harness.board.render.markdown import as_markdown
from harness.board.render.tables import board_table, shape_table, standings_table
from harness.board.standings import overall_standings
from harness.cli import terminal
from harness.cli.board_view import show_table
from harness.cli.completion import problem_names
from harness.cli.options import json_option, root_option
from harness.formats.catalog import find_problem
from harness.schema.errors import UsageError
from harness.store.workspace import Store


@click.command("leaderboard")
@click.argument("problem_name", metavar="[PROBLEM]", required=False, shell_complete=problem_names)
@click.option("--all", "everything", is_flag=True, help="Show every entry, not only each author's best.")
@click.option("--shapes", "by_shape", is_flag=True, help="Show the time on each benchmark shape.")
@click.option("--markdown", is_flag=True, help="Print Markdown.")
@click.option(
    "--html",
    "site",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a static site. Other files in DIR are left alone.",
)
@root_option
@json_option
def command(
    problem_name: str | None,
    everything: bool,
    by_shape: bool,
    markdown: bool,
    site: Path | None,
    root: Path,
    as_json: bool,
) -> None:
    """Show a board for each problem and device, and, with no PROBLEM, the overall standings."""
    if markdown and as_json:
        raise UsageError("Choose one of --markdown and --json.")
    if not root.is_dir():
        raise UsageError(f"There is no workspace '{root}'.")
    only = None if problem_name is None else _recorded_name(problem_name, root)
    leaderboard = read_leaderboard(root, only)
    for warning in leaderboard.warnings:
        terminal.warn(warning)
    if site:
        _write_site(leaderboard, site, to_stderr=markdown or as_json)
    shown = [(board, board.rows if everything else headline_rows(board.rows)) for board in leaderboard.boards]
    standings = overall_standings(leaderboard) if only is None else []
    competition = leaderboard.competition
    if as_json:
        boards = [board_json(board, rows, by_shape=by_shape) for board, rows in shown]
        terminal.print_json({"competition": competition, "boards": boards, "standings": standings})
    elif markdown or not site:
        tables = [(shape_table if by_shape else board_table)(board, rows) for board, rows in shown]
        tables += map(standings_table, standings)
        lines = [f"Deadline: {figures.moment(competition.deadline)}"] if competition.deadline else []
        lines += [] if shown else ["Nothing is recorded yet. kh submit records an entry."]
        if markdown:
            click.echo(as_markdown(competition.name, lines, tables))
            return
        for table in tables:
            show_table(table)
        for line in lines:
            terminal.say(line)


def _recorded_name(problem_name: str, root: Path) -> str:
    """A problem that was loaded by path can be named as its board is."""
    known = problem_name in Store(root).problem_names()
    return problem_name if known else find_problem(problem_name, root).name


def _write_site(leaderboard: Leaderboard, folder: Path, *, to_stderr: bool) -> None:
    # Imported here: Jinja and Pygments take longer to load than the table takes to show.
    from harness.board.render.site.folder import write_pages
    from harness.board.render.site.pages import site_pages

    count = write_pages(folder, site_pages(leaderboard))
    message = f"Wrote {figures.counted(count, 'page')}. Open {folder / 'index.html'}"
    terminal.say(message, console=terminal.err if to_stderr else terminal.out)
