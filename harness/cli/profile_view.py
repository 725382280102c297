"""A profile and its hardware counters: for a person, for a trace viewer and for Nsight Compute's."""

import itertools
import json
import re
from pathlib import Path
from typing import Any

from harness.cli import terminal
from harness.core.counters import CaseCounters, KernelCounters
from harness.core.errors import HarnessError
from harness.core.explanation import advice_in_words, counted_cases, percent, traffic_in_words, what_binds
from harness.core.figures import microseconds
from harness.core.result import Result, Timing
from harness.core.text import one_line
from harness.host.atomic_file import write_output

_BAR_CELLS = 20
# A kernel much shorter than the floor cannot have done the problem's work, so it has no rate to show.
_LEAST_SHARE_OF_FLOOR = 0.5
_GAP_BETWEEN_SHAPES_US = 10.0
_COUNTERS = ("kernel", ">us", ">DRAM", ">compute", ">occupancy", ">uncoalesced", ">conflicts", ">spilled")
_DETAILED_KERNELS = 3


def show_profile(result: Result) -> None:
    for case in result.cases:
        if case.timing and case.timing.profile:
            _show_kernel_times(case.label, case.timing)
            terminal.say(f"  {what_binds(case.timing)}\n")
    for counters, timing in counted_cases(result):
        _show_counters(counters, timing)


def _show_kernel_times(label: str, timing: Timing) -> None:
    columns = ("kernel", ">launches", ">us", "share", ">GB/s (of ceiling)", ">TFLOP/s (of ceiling)")
    busy_us, rows = sum(kernel.time_us for kernel in timing.kernels), []
    for kernel in timing.kernels:
        share = kernel.time_us / busy_us if busy_us else 0.0
        bar = f"{'█' * round(share * _BAR_CELLS):<{_BAR_CELLS}} {share:4.0%}"
        figures = (f"{kernel.launches:g}", microseconds(kernel.time_us), bar)
        rows.append((_short_name(kernel.name), *figures, *_rates(timing, kernel.time_us)))
    launches = f"{sum(kernel.launches for kernel in timing.kernels):g}"
    total = "whole call", launches, microseconds(timing.kernel_us), "", *_rates(timing, timing.kernel_us or 0)
    terminal.print_table(columns, rows, title=label, total=total)


def _rates(timing: Timing, time_us: float) -> tuple[str, str]:
    """The GB/s and TFLOP/s that the problem's minimum bytes and FLOPs amount to in this time."""
    assert timing.profile
    if time_us <= _LEAST_SHARE_OF_FLOOR * (timing.floor_kernel_us or 0.0):
        return "-", "-"

    def against(amount: int | None, unit: float, ceiling: float | None, digits: int) -> str:
        rate = (amount or 0) / time_us / unit
        return f"{rate:,.{digits}f} ({rate / ceiling:.0%})" if amount and ceiling else "-"

    return (
        against(timing.bytes_moved, 1e3, timing.profile.copy_gb_per_s, 0),
        against(timing.flops, 1e6, timing.profile.matmul_tflops, 1),
    )


def _short_name(name: str) -> str:
    """A C++ kernel's name without its template arguments, but with the functor that says what it does."""
    plain = re.split(r"[<(]", name.removeprefix("void ").replace("(anonymous namespace)::", ""))[0].strip()
    functor = re.search(r"\w*Functor\w*|\w+_kernel_cuda", name)
    return one_line(f"{plain} [{functor[0]}]" if functor and functor[0] not in plain else plain or name)


def write_chrome_trace(result: Result, path: Path) -> None:
    """Each shape is a process and each stream a thread. Open it in ui.perfetto.dev or chrome://tracing."""
    events: list[dict[str, Any]] = []
    origin_us = 0.0
    for number, case in enumerate(result.cases, 1):
        if not (case.timing and case.timing.profile):
            continue
        events.append({"ph": "M", "pid": number, "name": "process_name", "args": {"name": case.label}})
        for launch in case.timing.profile.launches:
            place = {
                "pid": number,
                "tid": launch.stream,
                "ts": origin_us + launch.start_us,
                "dur": launch.time_us,
            }
            events.append(
                {"ph": "X", "name": _short_name(launch.name), "args": {"kernel": launch.name}, **place}
            )
        origin_us += case.timing.median_us + _GAP_BETWEEN_SHAPES_US
    write_output(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}).encode())


def _show_counters(case: CaseCounters, timing: Timing) -> None:
    rows = []
    for it in case.kernels:
        busy = map(percent, (it.memory_percent, it.compute_percent, it.occupancy_percent))
        wasted = map(percent, (it.uncoalesced_percent, it.bank_conflict_percent))
        spilled = "-" if it.spilled_bytes is None else f"{it.spilled_bytes / 1e6:,.1f} MB"
        rows.append((_short_name(it.name), microseconds(it.time_us), *busy, *wasted, spilled))
    terminal.print_table(_COUNTERS, rows, title=f"{case.label}, by the hardware counters")
    terminal.say(f"  {traffic_in_words(case, timing)}")
    for kernel in case.kernels[:_DETAILED_KERNELS]:
        _show_kernel(kernel)
    for number, advice in enumerate(case.advice):
        label = terminal.text("  Then: " if number else "  Try first: ", "bold")
        terminal.say(label, advice_in_words(advice, _short_name(advice.kernel)))
    terminal.say("" if case.advice else "  The counters show no flaw that is worth fixing.\n")


def _show_kernel(kernel: KernelCounters) -> None:
    waits = ", ".join(f"{what} ({percent(share)})" for what, share in kernel.stall_percents.items())
    limit = kernel.occupancy_limit and f" Occupancy is limited by {kernel.occupancy_limit}."
    terminal.say(terminal.text(f"  {_short_name(kernel.name)}", "bold"))
    terminal.say("    ", one_line(f"{waits and f'Warps wait for {waits}.'}{limit}"))
    for it in kernel.lines:
        terminal.say(
            f"    {percent(it.sample_percent):>4}  ", one_line(f"{it.file}, line {it.line} {it.reason}")
        )


def save_report(report: bytes, folder: Path, name: str) -> Path:
    """Writes NAME.ncu-rep, or else NAME-2.ncu-rep and so on: an earlier report is the one to compare with."""
    for number in itertools.count(1):
        path = folder / f"{name}{f'-{number}' if number > 1 else ''}.ncu-rep"
        try:
            with path.open("xb") as file:
                file.write(report)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise HarnessError(f"Cannot write {path}: {error.strerror}.") from None
    return path
