"""kh show"""

import html
import re
from pathlib import Path

import click
from rich.markdown import Markdown

from harness.cli import place, terminal
from harness.cli.completion import problem_names
from harness.cli.options import json_option, root_option, server_option, variant_options
from harness.formats.catalog import find_problem
from harness.formats.needs import why_unsupported
from harness.host.devices import resolve_device
from harness.schema.codec import encode
from harness.schema.problem import Problem, Variant
from harness.schema.text import printable


@click.command("show")
@click.argument("problem_name", metavar="PROBLEM", shell_complete=problem_names)
@variant_options
@server_option
@root_option
@json_option
def command(problem_name: str, variant: Variant, server: str | None, root: Path, as_json: bool) -> None:
    """Show a problem's statement, shapes and rules."""
    if remote := place.connect(server):
        view = remote.problems.find(problem_name, root, variant)
        problem, unsupported = view.problem, view.unsupported
    else:
        problem = find_problem(problem_name, root, variant)
        unsupported = why_unsupported(problem, resolve_device("auto"))
    if as_json:
        shown = (
            "name",
            "format",
            "title",
            "statement",
            "sha256",
            "inputs",
            "cases",
            "check",
            "rules",
            "limits",
        )
        terminal.print_json(
            {key: encode(getattr(problem, key)) for key in shown} | {"unsupported": unsupported}
        )
        return
    terminal.out.print(_markdown(problem.statement or f"# {problem.title}"), width=100)
    table = terminal.table("case", "shape", "")
    for case in problem.cases:
        table.add_row(
            case.kind,
            terminal.text(case.label),
            terminal.text(f"raises {case.raises}" if case.raises else ""),
        )
    terminal.out.print(table)
    for heading, value in _facts(problem).items():
        terminal.say(terminal.text(f"{heading}: ", "bold"), value)
    if unsupported:
        terminal.say(terminal.text("Unsupported here: ", "bold"), f"it {unsupported}.")


def _markdown(source: str) -> Markdown:
    # A reference such as &#x202e; becomes its character only as the Markdown is read.
    source = re.sub(
        r"&#\w{1,8};", lambda it: it[0] if printable(html.unescape(it[0])) else "?", printable(source)
    )
    return Markdown(source, hyperlinks=False)


def _facts(problem: Problem) -> dict[str, str]:
    tolerances = problem.check.tolerances.items()
    facts = {
        "Tolerance": "; ".join(f"{dtype}: {value}".removeprefix("default: ") for dtype, value in tolerances),
        "Checker": f"the problem's {problem.own_checker}" if problem.own_checker else "",
        "Gradients": ", ".join(problem.check.gradients),
        "Languages": ", ".join(problem.rules.languages),
        "Banned": ", ".join(problem.rules.banned),
        "Limits": f"{problem.limits.timeout_s:g} s a phase, {problem.limits.memory_gb:g} GB of host memory",
    }
    return {heading: value for heading, value in facts.items() if value}
