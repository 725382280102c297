"""kh report"""

import os
import tempfile
from pathlib import Path

import click

from harness.cli import terminal
from harness.cli.options import json_option
from harness.core.errors import UsageError
from harness.host.atomic_file import write_output
from harness.run.report.report import Report, read_report, report_json
from harness.run.report.spreadsheet import as_csv
from harness.run.report.tables import failure_table, figure_tables, second_look_table

_MOST_LISTED = 12


@click.command("report")
@click.argument("results", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option(
    "--by",
    metavar="KEY",
    multiple=True,
    help="Group by this key of the jobs. It can be repeated.  [default: file and model]",
)
@click.option(
    "--html",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write pages, with each entry's code and feedback.",
)
@click.option(
    "--csv",
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Write one row a result.",
)
@json_option
def command(
    results: tuple[Path, ...], by: tuple[str, ...], html: Path | None, csv: Path | None, as_json: bool
) -> None:
    """Read and compare batches. RESULTS are files that `kh batch --out` wrote."""
    real = list(map(os.path.realpath, results))
    for path in results:
        if real.count(os.path.realpath(path)) > 1:
            raise UsageError(f"'{path}' is given twice, so its results would count twice.")
    if csv and os.path.realpath(csv) in real:
        raise UsageError(f"'{csv}' holds the results. Give another --csv.")
    by = tuple(dict.fromkeys(by))
    report = _read_into_pages(results, by, html) if html else read_report(results, by)
    for warning in report.warnings:
        terminal.warn(warning)
    if csv:
        write_output(csv, as_csv(report.rows))
    if as_json:
        terminal.print_json(report_json(report))
    else:
        lists = (table(report, _MOST_LISTED) for table in (failure_table, second_look_table))
        for table in (*figure_tables(report), *(it for it in lists if it.cells)):
            terminal.print_long_table(table)
    for written in filter(None, (csv, html and html / "index.html")):
        terminal.say(f"Wrote {written}", console=terminal.err)


def _read_into_pages(results: tuple[Path, ...], by: tuple[str, ...], folder: Path) -> Report:
    # Imported here: Jinja and Pygments are slow to load.
    from harness.contest.site.pages import write_pages
    from harness.contest.site.report_pages import ReportPages

    with tempfile.TemporaryFile() as spool:
        pages = ReportPages(spool)
        report = read_report(results, by, pages.keep)
        write_pages(folder, pages.pages(report))
    return report
