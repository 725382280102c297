"""What to tell a model about its entry: a short text that says what to do next (docs/agents.md)."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from harness.core.explanation import (
    advice_in_words,
    counted_cases,
    explanation,
    finding_in_words,
    last_output,
    percent,
    ratio,
    traffic_in_words,
    what_binds,
)
from harness.core.text import one_line, printable
from harness.core.verdict import Finding, Verdict

if TYPE_CHECKING:
    from harness.core.compilation import CompileReport
    from harness.core.counters import CaseCounters
    from harness.core.result import CaseResult, Result, Timing

MOST_CHARS = 3000
_EXPLANATION_CHARS, _OUTPUT_CHARS, _LINE_CHARS, _MESSAGE_CHARS = 2000, 300, 240, 700
_MOST_FINDINGS, _MOST_SHAPES, _MOST_KERNELS = 4, 8, 4
# Matches the folders of an absolute path. Requiring a second slash leaves divisions and comments alone.
_FOLDERS = re.compile(r"/(?:(?<![\w)\]/*]/)|(?<=-[IL]/))[A-Za-z.][\w.-]+(?:/[\w.+@%~=-]+)*/(?=[\w.+@%~-])")
_ABOUT_THE_MACHINE = ("sandbox-partial", "gpu-shared")
_NEXT_STEPS = {
    Verdict.WRONG_ANSWER: "Correct the computation, and send the whole file again.",
    Verdict.RULE_VIOLATION: "Keep to the rule, and send the whole file again.",
    Verdict.COMPILE_ERROR: "Correct the first error, and send the whole file again.",
    Verdict.RUNTIME_ERROR: "Remove the cause, and send the whole file again.",
    Verdict.TIMEOUT: "Look for a loop or a barrier that never ends, or far too much work in one thread.",
    Verdict.MEMORY_LIMIT: "Allocate less, and keep no large tensor from one call to the next.",
    Verdict.UNSUPPORTED: "This judge cannot run that, so it is not known whether the entry is right.",
}
_NOT_JUDGED = "This is not the entry's fault, and says nothing of whether it is right."


def feedback(result: Result) -> str:
    """At most MOST_CHARS long. It reveals no seed, no path of this machine and nothing about hidden cases."""
    # An entry that has seen a hidden case could leak its shape in anything that it prints or raises later.
    saw_hidden = any(case.kind == "hidden" for case in result.cases) or "on hidden case" in result.message
    findings = [it for it in result.findings if it.rule not in _ABOUT_THE_MACHINE]
    if result.accepted:
        parts = [*_success(result), *_findings(findings, "", remedies_only=saw_hidden)]
    elif saw_hidden:
        parts = [_failure_after_hidden(result), *_findings(findings, "", remedies_only=True)]
    else:
        parts = [_explained(result), *_findings(findings, result.message)]
        if result.verdict.exit_status == 1 and (output := last_output(result)):
            parts.append(f"The entry's last output:\n{output[-_OUTPUT_CHARS:]}")
    text = "\n".join(parts)
    if result.seed is not None and len(seed := str(result.seed)) > 8:
        text = text.replace(seed, "(seed)")
    return _bounded(f"{result.verdict}: {text}", _next_step(result))


def compile_feedback(report: CompileReport) -> str:
    parts = [_explained(report), *_findings(report.findings, report.message)]
    parts += [
        f"{kernel.name[:80]}: {kernel.registers} registers, {kernel.spill_bytes} bytes spilled, "
        f"{kernel.shared_bytes:,} bytes of shared memory"
        for kernel in report.kernels[:_MOST_SHAPES]
    ]
    step = _NEXT_STEPS.get(report.failure, _NOT_JUDGED) if report.failure else "Nothing was run: check it."
    return _bounded(f"{report.verdict}: " + "\n".join(parts), step)


def lint_feedback(findings: Iterable[Finding]) -> str:
    findings = list(findings)
    if any(finding.severity == "error" for finding in findings):
        return _bounded("\n".join(_findings(findings, "")), "Correct each error, and check it again.")
    return _bounded("\n".join(["No errors.", *_findings(findings, "")]), "Nothing was run: check it.")


def without_paths(text: str) -> str:
    """Strip the folders from absolute paths. The file name stays, to identify the header or module."""
    return _FOLDERS.sub("", printable(text))


def _bounded(text: str, next_step: str) -> str:
    return f"{_cut(without_paths(text), MOST_CHARS - len(next_step) - 1)}\n{next_step}"


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 6] + " [...]"


def _explained(result: Result | CompileReport) -> str:
    if result.verdict == Verdict.HARNESS_ERROR:
        # The detail is the harness's own traceback or log, which is of no use to the model.
        return _cut(without_paths(result.message), _MESSAGE_CHARS)
    message, *detail = without_paths(explanation(result)).splitlines() or [""]
    # A compiler's log begins with the error that the message already quotes, so that line is dropped.
    kept = (line for line in detail if line.strip() and not (len(line) > 40 and line.strip() in message))
    lines = [_cut(message, _MESSAGE_CHARS), *(_cut(line, _LINE_CHARS) for line in kept)]
    return _cut("\n".join(lines), _EXPLANATION_CHARS)


def _findings(findings: Iterable[Finding], already_said: str, *, remedies_only: bool = False) -> list[str]:
    lines = []
    for finding in sorted(findings, key=lambda it: it.severity != "error"):
        if finding.remedy or not (remedies_only or finding.message in already_said):
            said = finding.message if remedies_only else already_said
            lines.append(_cut(without_paths("".join(finding_in_words(finding, said))), 2 * _LINE_CHARS))
    return _first(list(dict.fromkeys(lines)), _MOST_FINDINGS, "findings")


def _first(lines: list[str], most: int, noun: str) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"({len(lines) - most} more {noun})"]


def _failure_after_hidden(result: Result) -> str:
    failed = next((case for case in result.cases if not case.passed), None)
    if result.verdict.exit_status == 3:
        return "The judging could not be finished."
    if failed and failed.kind != "hidden":
        return f"It failed on {failed.kind} case {failed.label}. Benchmark mode gives the details."
    if failed or "on hidden case" in result.message:
        return (
            "It passed the public tests, and failed on a hidden case. Handle every size and value that the "
            "statement allows: sizes that are no multiple of a tile, and very small ones."
        )
    return "It failed after the hidden cases had begun. Benchmark mode may give the details."


def _success(result: Result) -> Iterator[str]:
    where = "in Triton's interpreter" if result.environment.interpreted else f"on {result.environment.device}"
    if result.score_us is None:
        yield f"Right on every case, {where}. It was not timed."
        return
    yield f"Right on every case, {where}. {_times(result.score_us, result)}."
    timed = [(case, case.timing) for case in result.cases if case.timing and case.kind != "hidden"]
    # The shapes with the most to gain come first, since not all may fit.
    timed.sort(key=lambda it: -it[1].median_us / (it[1].floor_us or it[1].baseline_us or 1.0))
    if len(timed) > 1:
        lines = [f"  {_cut(case.label, 80)}: {_times(timing.median_us, timing)}" for case, timing in timed]
        yield from _first(lines, _MOST_SHAPES, "shapes")
    if counted := counted_cases(result):
        # The counters name the kernels too. The shape whose first advice gains the largest share is shown.
        yield from _counters(
            *max(counted, key=lambda it: sum(a.gain_us for a in it[0].advice[:1]) / it[1].median_us)
        )
    elif timed:
        yield from _where_the_time_goes(*timed[0], name_kernels=result.mode != "leaderboard")


def _times(time_us: float, figures: Timing | Result) -> str:
    words = f"{time_us:,.2f} us"
    if figures.baseline_us:
        words += f"; baseline {figures.baseline_us:,.2f} us, speed-up {ratio(figures.baseline_us, time_us)}"
    if figures.floor_us:
        words += f"; floor {figures.floor_us:,.2f} us, {ratio(time_us, figures.floor_us)} the floor"
    return words


def _where_the_time_goes(case: CaseResult, timing: Timing, *, name_kernels: bool) -> Iterator[str]:
    shape = f"On {_cut(case.label, 80)}: " if case.shape else ""
    if timing.floor_us and timing.profile:
        yield shape + what_binds(timing)
    elif timing.bound:
        yield f"{shape}{timing.bound.capitalize()} binds."
    if timing.kernels and name_kernels:
        yield f"{shape}Kernels of one call, the longest first:"
        kernels = sorted(timing.kernels, key=lambda it: -it.time_us)
        lines = [f"  {it.time_us:,.2f} us in {it.launches:g} x {_cut(it.name, 100)}" for it in kernels]
        yield from _first(lines, _MOST_KERNELS, "kernels")


def _counters(case: CaseCounters, timing: Timing) -> Iterator[str]:
    yield f"On {_cut(case.label, 80)}: {what_binds(timing)} {traffic_in_words(case, timing)}"
    for number, advice in enumerate(case.advice):
        said = advice_in_words(advice, _cut(advice.kernel, 60))
        yield f"{'Then' if number else 'Try first'}: {_cut(said, 2 * _LINE_CHARS)}"
    if not case.advice:
        yield "The hardware counters show no flaw that is worth fixing."
    kernels = []
    for it in case.kernels:
        facts = [
            f"{_cut(it.name, 60)}: {it.time_us:,.2f} us, DRAM {percent(it.memory_percent)}, compute "
            f"{percent(it.compute_percent)}, occupancy {percent(it.occupancy_percent)}",
            it.occupancy_limit and f"limited by {it.occupancy_limit}",
            *(
                f"{at.file}, line {at.line} takes {percent(at.sample_percent)} and {at.reason or 'is busy'}"
                for at in it.lines[:2]
            ),
        ]
        kernels.append(f"  {_cut(one_line('; '.join(filter(None, facts))), 2 * _LINE_CHARS)}")
    yield from _first(kernels, _MOST_KERNELS, "kernels")


def _next_step(result: Result) -> str:
    if any(finding.rule == "not-source" for finding in result.findings):
        return "Nothing was run."
    if not result.accepted:
        return _NEXT_STEPS.get(result.verdict, _NOT_JUDGED)
    if result.score_us is None:
        return "Benchmark it on a GPU for a time."
    if result.floor_us and result.score_us <= 1.1 * result.floor_us:
        return "That is within 10% of the floor, so little is left to gain."
    return "Keep it right, and make it faster."
