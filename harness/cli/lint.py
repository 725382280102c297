"""kh lint"""

import click

from harness.cli import terminal
from harness.cli.options import file_argument, json_option, problem_argument, with_place
from harness.cli.place import Place
from harness.cli.result_view import show_findings
from harness.core.figures import counted
from harness.formats.catalog import read_entry
from harness.lint.report import lint


@click.command("lint")
@problem_argument
@file_argument
@with_place("server", "root")
@json_option
def command(problem_name: str, file: str, place: Place, as_json: bool) -> int:
    """Check an entry against the rules, without running it.

    FILE is a Python file, a .cu file or a folder.
    """
    problem = place.find_problem(problem_name)
    report = lint(problem, read_entry(file))
    errors = sum(finding.severity == "error" for finding in report.findings)
    if as_json:
        terminal.print_json(
            {
                "problem": problem.name,
                "submission": file,
                "findings": report.findings,
                "escape_hatch_percent": report.escape_hatch_percent,
                "languages": report.languages,
            }
        )
    else:
        languages = f" ({', '.join(report.languages)})" if report.languages else ""
        counts = f"{counted(errors, 'error')}, {counted(len(report.findings) - errors, 'warning')}"
        summary = terminal.text(counts, "bold red" if errors else "bold green")
        terminal.say(summary, "  ", terminal.text(file, "bold"), f"{languages} on {problem.name}")
        show_findings(report.findings)
        if (percent := report.escape_hatch_percent) is not None:
            limit = problem.rules.max_escape_hatch_percent
            terminal.say(f"  Escape hatches: {percent:g}% of the kernel code; the limit is {limit:g}%.")
    return 1 if errors else 0
