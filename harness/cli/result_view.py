"""Reporting a result, or a comparison of two."""

import contextlib
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import click
from rich.table import Table

from harness.cli import terminal
from harness.cli.terminal import say, text
from harness.core.codec import encode
from harness.core.comparison import Comparison, Ratio
from harness.core.compilation import CompileReport
from harness.core.debugging import DebugReport
from harness.core.errors import ProblemError, Unreachable, UnsupportedError
from harness.core.explanation import explanation, finding_in_words, last_output, ratio
from harness.core.feedback import feedback
from harness.core.figures import interval, microseconds
from harness.core.options import Options
from harness.core.result import Result, Timing
from harness.core.score import Scoring
from harness.core.verdict import Finding
from harness.run.evaluation import unjudged

_VERDICT_STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}


def report_result(
    result: Result, as_json: bool, as_feedback: bool = False, /, **further_keys: object
) -> None:
    if as_json:
        terminal.print_json(
            encode(result) | further_keys | ({"feedback": feedback(result)} if as_feedback else {})
        )
    elif as_feedback:
        terminal.print_plain(f"{feedback(result)}\n")
    else:
        show_result(result)


@contextlib.contextmanager
def errors_as_results(
    problem_name: str, files: Sequence[str], as_json: bool, as_feedback: bool = False
) -> Iterator[None]:
    """With --json, a broken problem, a missing GPU or a silent server still gives a result for each entry."""
    try:
        yield
    except (ProblemError, UnsupportedError, Unreachable) as error:
        if not as_json:
            raise
        terminal.complain(str(error))
        for file in files or [""]:
            report_result(unjudged(error, problem_name, file, Options()), as_json, as_feedback)
        raise click.exceptions.Exit(3) from None


def show_result(result: Result) -> None:
    show_verdict(result, result.verdict.exit_status, f" ({result.language})" if result.language else "")
    show_findings(result.findings, already_said=result.message)
    if result.score_us is not None:
        terminal.out.print(_timing_table(result))
    if not result.accepted and (output := last_output(result)):
        say("  The entry's last output:\n", textwrap.indent(output, "    "), style="dim")
    if result.replay:
        say("  Replay: ", text(result.replay, "cyan"))
    if result.replay and "add --sanitize" in result.detail and "--sanitize" not in result.replay.split():
        say("  Find the line: ", text(f"{result.replay} --sanitize", "cyan"))
    if result.debug:
        say("  Debug:  ", text(result.debug, "cyan"))
    say("")


def show_verdict(result: Result | CompileReport | DebugReport, exit_status: int, language: str = "") -> None:
    verdict = text(result.verdict, _VERDICT_STYLES[exit_status])
    say(verdict, "  ", text(result.submission, "bold"), f"{language} on {result.problem}")
    say(textwrap.indent(explanation(result), "  "))


def show_findings(findings: Iterable[Finding], already_said: str = "") -> None:
    for finding in findings:
        label, rest = finding_in_words(finding, already_said)
        say("  ", text(label, "red" if finding.severity == "error" else "yellow"), rest)


def _timing_table(result: Result) -> Table:
    table = terminal.table(
        "shape", ">time us", ">95% interval", ">kernel us", ">baseline", ">floor", ">speed-up", ">/ floor"
    )
    scoring = Scoring.of(result.cases, result.mean)
    weighted = len(set(scoring.weights)) > 1
    rows: list[tuple[str, float | None, Timing | Result]] = [
        (case.label + (f" (weight {case.weight:g})" if weighted else ""), case.timing.median_us, case.timing)
        for case in result.cases
        if case.timing
    ]
    rows.append((f"score ({scoring.name})", result.score_us, result))
    for label, time_us, figures in rows:
        table.add_row(
            text(label),
            microseconds(time_us),
            interval(figures.interval_us),
            microseconds(figures.kernel_us),
            microseconds(figures.baseline_us),
            microseconds(figures.floor_us),
            ratio(figures.baseline_us, time_us),
            ratio(time_us, figures.floor_us),
            style="bold" if figures is result else None,
        )
    return table


def show_comparison(comparison: Comparison) -> None:
    say(text("A ", "bold"), comparison.first)
    say(text("B ", "bold"), comparison.second)
    table = terminal.table("shape", ">A us", ">B us", ">B / A", ">95% interval", "")
    for row in (*comparison.shapes, comparison.overall):
        table.add_row(
            text(row.label),
            *map(microseconds, (row.first_us, row.second_us)),
            f"{row.ratio:.3f}",
            f"{row.interval[0]:.3f}-{row.interval[1]:.3f}",
            _ratio_in_words(row),
            style="bold" if row is comparison.overall else None,
        )
    terminal.out.print(table)


def _ratio_in_words(row: Ratio) -> str:
    if not row.measurable:
        return "no measurable difference"
    return f"B is {1 / row.ratio:.2f}x faster" if row.second_is_faster else f"A is {row.ratio:.2f}x faster"
