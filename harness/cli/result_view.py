"""Reporting a result, or a comparison of two."""

import contextlib
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import click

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

_TIMES = (">time us", ">95% interval", ">kernel us", ">baseline", ">floor", ">speed-up", ">/ floor")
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
        _show_times(result)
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


def _show_times(result: Result) -> None:
    scoring = Scoring.of(result.cases, result.mean)
    weighted = len(set(scoring.weights)) > 1
    rows = (
        (it.label + (f" (weight {it.weight:g})" if weighted else ""), *_times(it.timing.median_us, it.timing))
        for it in result.cases
        if it.timing
    )
    total = f"score ({scoring.name})", *_times(result.score_us, result)
    terminal.print_table(("shape", *_TIMES), rows, total=total)


def _times(time_us: float | None, figures: Timing | Result) -> tuple[str, ...]:
    beside = map(microseconds, (figures.kernel_us, figures.baseline_us, figures.floor_us))
    ratios = ratio(figures.baseline_us, time_us), ratio(time_us, figures.floor_us)
    return microseconds(time_us), interval(figures.interval_us), *beside, *ratios


def show_comparison(comparison: Comparison) -> None:
    say(text("A ", "bold"), comparison.first)
    say(text("B ", "bold"), comparison.second)
    headings = ("shape", ">A us", ">B us", ">B / A", ">95% interval", "")
    terminal.print_table(headings, map(_compared, comparison.shapes), total=_compared(comparison.overall))


def _compared(row: Ratio) -> tuple[str, ...]:
    times, (low, high) = map(microseconds, (row.first_us, row.second_us)), row.interval
    return row.label, *times, f"{row.ratio:.3f}", f"{low:.3f}-{high:.3f}", _ratio_in_words(row)


def _ratio_in_words(row: Ratio) -> str:
    if not row.measurable:
        return "no measurable difference"
    return f"B is {1 / row.ratio:.2f}x faster" if row.second_is_faster else f"A is {row.ratio:.2f}x faster"
