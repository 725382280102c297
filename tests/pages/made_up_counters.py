"""Lets a server on the CPU answer a profile. The entry is really judged, but the figures are made up."""

import random
from dataclasses import replace

from harness.core.counters import Advice, CaseCounters, CostlyLine, Counters, KernelCounters
from harness.core.errors import UnsupportedError
from harness.core.options import Options
from harness.core.result import Profile
from harness.run.local import LocalMachine
from harness.run.scheduler import Outcome, Ticket

MARKUP = "<img src=x onerror=alert(1)>\x1b[2J"
NO_PERMISSION = "# The driver permits no counters.\n"
REPORT = random.Random(0).randbytes(1 << 20)
_KERNELS = (
    KernelCounters(
        f"twice{MARKUP}{'_and_a_long_name' * 9}",
        launches=2,
        time_us=12.5,
        memory_percent=31.0,
        compute_percent=4.2,
        bytes_moved=65_536,
        occupancy_percent=48.0,
        occupancy_limit=f"registers{MARKUP}",
        stall_percents={f"memory{MARKUP}": 71.0, "barrier": 12.0},
        uncoalesced_percent=75.0,
        bank_conflict_percent=0.0,
        spilled_bytes=0,
        lines=(CostlyLine("submission.py", 2, 64.0, MARKUP), CostlyLine(f"other{MARKUP}.py", 1, 9.0)),
    ),
    KernelCounters("with_no_figures", launches=1, time_us=0.0),
)
_ADVICE = (
    Advice(f"uncoalesced{MARKUP}", f"Read neighbouring elements.{MARKUP}", "twice", "submission.py", 2),
)
_run = LocalMachine.run


def install():
    LocalMachine.run = _with_figures


def _with_figures(machine, ticket):
    if not (options := getattr(ticket.task, "options", None)) or options.mode != "profile":
        return _run(machine, ticket)
    if options.counters and NO_PERMISSION in ticket.task.entry.source:
        return Outcome.failed(ticket.task, UnsupportedError("Not permitted."))
    outcome = _run(machine, Ticket(replace(ticket.task, options=Options())))
    if outcome.failure:
        return outcome
    *tests, timed = outcome.answer.cases
    timed = replace(timed, timing=replace(timed.timing, flops=4096, profile=Profile((), 3000.0, 50.0)))
    counters = Counters((CaseCounters(timed.label, _KERNELS, _ADVICE),), REPORT) if options.counters else None
    return Outcome(replace(outcome.answer, mode="profile", cases=(*tests, timed), counters=counters))
