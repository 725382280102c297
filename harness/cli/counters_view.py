"""Hardware counters, for a person and for Nsight Compute's viewer."""

import itertools
from pathlib import Path

from harness.cli import terminal
from harness.cli.profile_view import short_name
from harness.contest.board.render.figures import microseconds
from harness.core.counters import CaseCounters, KernelCounters
from harness.core.errors import HarnessError
from harness.core.explanation import advice_in_words, counted_cases, percent, traffic_in_words
from harness.core.result import Result, Timing
from harness.core.text import one_line

_COLUMNS = ("kernel", ">us", ">DRAM", ">compute", ">occupancy", ">uncoalesced", ">conflicts", ">spilled")
_DETAILED_KERNELS = 3


def show_counters(result: Result) -> None:
    for case, timing in counted_cases(result):
        _show_case(case, timing)


def _show_case(case: CaseCounters, timing: Timing) -> None:
    table = terminal.table(*_COLUMNS, title=f"{case.label}, by the hardware counters")
    for it in case.kernels:
        busy = map(percent, (it.memory_percent, it.compute_percent, it.occupancy_percent))
        wasted = map(percent, (it.uncoalesced_percent, it.bank_conflict_percent))
        spilled = "-" if it.spilled_bytes is None else f"{it.spilled_bytes / 1e6:,.1f} MB"
        table.add_row(terminal.text(_name(it.name)), microseconds(it.time_us), *busy, *wasted, spilled)
    terminal.out.print(table)
    terminal.say(f"  {traffic_in_words(case, timing)}")
    for kernel in case.kernels[:_DETAILED_KERNELS]:
        _show_kernel(kernel)
    for number, advice in enumerate(case.advice):
        label = terminal.text("  Then: " if number else "  Try first: ", "bold")
        terminal.say(label, advice_in_words(advice, _name(advice.kernel)))
    terminal.say("" if case.advice else "  The counters show no flaw that is worth fixing.\n")


def _show_kernel(kernel: KernelCounters) -> None:
    waits = ", ".join(f"{what} ({percent(share)})" for what, share in kernel.stall_percents.items())
    limit = kernel.occupancy_limit and f" Occupancy is limited by {kernel.occupancy_limit}."
    terminal.say(terminal.text(f"  {_name(kernel.name)}", "bold"))
    terminal.say("    ", one_line(f"{waits and f'Warps wait for {waits}.'}{limit}"))
    for it in kernel.lines:
        terminal.say(
            f"    {percent(it.sample_percent):>4}  ", one_line(f"{it.file}, line {it.line} {it.reason}")
        )


def _name(kernel: str) -> str:
    return one_line(short_name(kernel))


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
