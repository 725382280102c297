"""Explaining one result in words."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

from harness.core.text import one_line, printable
from harness.core.verdict import Finding

if TYPE_CHECKING:
    from harness.core.compilation import CompileReport
    from harness.core.counters import Advice, CaseCounters
    from harness.core.debugging import DebugReport
    from harness.core.result import Result, Timing

_LOG_LINES, _LOG_COLUMNS = 12, 200


def explanation(result: Result | CompileReport | DebugReport) -> str:
    """The message, and under it the detail, unless that only repeats it."""
    adds_detail = result.detail and result.detail.rstrip(".") not in result.message
    return f"{result.message}\n{textwrap.indent(result.detail, '  ')}" if adds_detail else result.message


def finding_in_words(finding: Finding, already_said: str = "") -> tuple[str, str]:
    """A label, and the text that follows it: the line, the reason and the remedy."""
    place = ", ".join(
        filter(None, (printable(finding.file or ""), f"line {finding.line}" if finding.line else ""))
    )
    reason = "" if finding.message in already_said else finding.message
    rest = f"{place and ' '}{place}: {reason} {finding.remedy}".replace(":  ", ": ").rstrip(": ")
    return f"{finding.severity} [{finding.rule}]", rest


def failure_place(message: str, detail: str, files: Iterable[str]) -> tuple[str, int] | None:
    """The file and line that a failure names, of these files."""
    place = re.compile(rf'(?<![\w/.-])({"|".join(map(re.escape, files))})"?, line (\d{{1,7}})')
    # A compiler's first error is the cause of the rest. A traceback ends at the line that raised.
    places = place.findall(message)[:1] or place.findall(detail)[-1:]
    return (places[0][0], int(places[0][1])) if places else None


def last_output(result: Result) -> str:
    return "\n".join(line[:_LOG_COLUMNS] for line in result.log.strip().splitlines()[-_LOG_LINES:])


def what_binds(timing: Timing) -> str:
    """Say whether a profiled call is limited by memory or by compute, and how close it is to the floor."""
    profile = timing.profile
    if not (profile and profile.copy_gb_per_s and timing.floor_us):
        return "The problem declares no bytes or FLOPs, so there is no ceiling to compare with."
    memory_us = (timing.bytes_moved or 0) / profile.copy_gb_per_s / 1e3
    arithmetic_us = (timing.flops or 0) / profile.matmul_tflops / 1e6 if profile.matmul_tflops else 0.0
    ceilings = f"{memory_us:.2f} us at {profile.copy_gb_per_s:,.0f} GB/s"
    if profile.matmul_tflops:
        ceilings += f", {arithmetic_us:.2f} us at {profile.matmul_tflops:,.0f} TFLOP/s"
    binds = "Arithmetic" if arithmetic_us > memory_us else "Memory"
    over_floor = ratio(timing.median_us, timing.floor_us)
    return f"{binds} binds ({ceilings}). The call takes {over_floor} the floor."


def counted_cases(result: Result) -> list[tuple[CaseCounters, Timing]]:
    """They are paired by their order, since two cases may have the same label."""
    timings = (case.timing for case in result.cases if case.timing)
    return list(zip(result.counters.cases if result.counters else (), timings, strict=False))


def traffic_in_words(case: CaseCounters, timing: Timing) -> str:
    if all(kernel.bytes_moved is None for kernel in case.kernels):
        return "DRAM's traffic was not counted."
    moved = sum(kernel.bytes_moved or 0 for kernel in case.kernels)
    needed = f", and the problem needs {timing.bytes_moved / 1e6:,.1f} MB" if timing.bytes_moved else ""
    return f"DRAM moved {moved / 1e6:,.1f} MB{needed}."


def advice_in_words(advice: Advice, kernel: str) -> str:
    """`kernel` is the name to show for the advice's kernel."""
    place = ", ".join(filter(None, (kernel, advice.file, f"line {advice.line}" if advice.line else "")))
    return one_line(f"{advice.text} ({place})" if place else advice.text)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0f}%"


def ratio(numerator: float | None, denominator: float | None) -> str:
    return f"{numerator / denominator:.2f}x" if numerator and denominator else "-"
