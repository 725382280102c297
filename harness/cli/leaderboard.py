"""kh leaderboard"""

from pathlib import Path

import click

from harness.cli import terminal
from harness.cli.options import (
    json_option,
    optional_problem_argument,
    with_place,
)
from harness.cli.place import Place
from harness.contest.board.boards import Leaderboard
from harness.contest.board.index import read_leaderboard
from harness.contest.browse import BoardQuery, board_report, recorded_name
from harness.core import figures
from harness.core.errors import UsageError
from harness.core.tables import as_markdown


@click.command("leaderboard")
@optional_problem_argument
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
@with_place("server", "root")
@json_option
def command(
    problem_name: str | None,
    everything: bool,
    by_shape: bool,
    markdown: bool,
    site: Path | None,
    place: Place,
    as_json: bool,
) -> None:
    """Show a board for each problem and device, and, with no PROBLEM, the overall standings."""
    if markdown and as_json:
        raise UsageError("Choose one of --markdown and --json.")
    place.require_local("--html", site)
    if place.remote:
        from harness.contest.remote import server_boards

        report = server_boards(place.remote, BoardQuery(problem_name, everything, by_shape, as_json))
    elif not place.root.is_dir():
        raise UsageError(f"There is no workspace '{place.root}'.")
    else:
        only = None if problem_name is None else recorded_name(problem_name, place.root)
        leaderboard = read_leaderboard(place.root, only)
        report = board_report(leaderboard, BoardQuery(only, everything, by_shape, as_json))
    for warning in report.warnings:
        terminal.warn(warning)
    if site:
        _write_site(leaderboard, site, to_stderr=markdown or as_json)
    if as_json:
        terminal.print_json(report.json or {})
    elif markdown:
        click.echo(as_markdown(report.title, report.lines, report.tables))
    elif not site:
        for table in report.tables:
            terminal.print_long_table(table)
        for line in report.lines:
            terminal.say(line)


def _write_site(leaderboard: Leaderboard, folder: Path, *, to_stderr: bool) -> None:
    # Imported here: Jinja and Pygments take longer to load than the table takes to show.
    from harness.contest.site.pages import site_pages, write_pages

    count = write_pages(folder, site_pages(leaderboard))
    message = f"Wrote {figures.counted(count, 'page')}. Open {folder / 'index.html'}"
    terminal.say(message, console=terminal.err if to_stderr else terminal.out)
