"""kh verify"""

import click

from harness.cli import terminal
from harness.cli.options import json_option, problem_argument, variant_options, with_place
from harness.cli.place import Place
from harness.core.codec import encode
from harness.core.options import Variant
from harness.core.tasks import about
from harness.core.verification import Headroom, Shortcut, VerifyReport
from harness.run.verification import verify


@click.command("verify")
@problem_argument
@with_place("device", "scheduler", "root")
@variant_options
@json_option
def command(problem_name: str, place: Place, variant: Variant, as_json: bool) -> int:
    """Prove that a problem's check tells right from wrong.

    Entries in the problem's entries/accepted, entries/wrong_answer and so on must get those verdicts.

    Exit status: 0 proved, 1 the problem fails the proof, 3 its settings or code are broken.
    """
    problem, backend = place.find_problem(problem_name, variant), place.open_backend()
    with terminal.progress() as on_progress:
        report = verify(backend, problem, place.root, about(problem.name, on_progress))
    if as_json:
        terminal.print_json({"passed": report.passed, "failures": report.failures} | encode(report))
    else:
        _show(report)
    return 0 if report.passed else 1


def _show(report: VerifyReport) -> None:
    for proof in report.proofs:
        mark = terminal.text("ok    ", "green") if proof.passed else terminal.text("FAIL  ", "bold red")
        terminal.say(mark, proof.message)
    if report.headroom:
        headings = ("dtype", "tolerance", ">rounding error", ">headroom", "suggested")
        terminal.print_table(headings, map(_headroom_cells, report.headroom))
    else:
        terminal.say(
            "Headroom: not measured, since no result has a more precise float64 run to compare with."
        )
    for shortcut in report.shortcuts:
        terminal.say(_shortcut_sentence(shortcut))
    for warning in report.warnings:
        terminal.say(terminal.text("warning: ", "yellow"), warning)
    if not report.benchmarks_covered:
        terminal.say("The benchmark shapes are verified only on a GPU.")
    verdict = (
        terminal.text("proved", "bold green") if report.passed else terminal.text("not proved", "bold red")
    )
    terminal.say(verdict, f": {report.problem}, on {report.cases} cases ({report.device}).")


def _headroom_cells(row: Headroom) -> tuple[object, ...]:
    factor = "-" if row.factor is None else f"{row.factor:,.{0 if row.factor >= 10 else 1}f}x"
    error = f"{row.rounding_error:.1e}" if row.rounding_error else "none"
    return row.dtype, row.tolerance or "own checker", error, factor, row.suggested


def _shortcut_sentence(shortcut: Shortcut) -> str:
    outcome = "would pass" if shortcut.cases_passed == shortcut.cases else "would fail"
    count = f"{shortcut.cases_passed} of {shortcut.cases}"
    return f"{shortcut.precision} {outcome}: it passes {count} cases with float32 inputs."
