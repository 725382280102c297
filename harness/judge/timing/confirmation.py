"""Confirming the worker's times with the judge's own clock, before they rank or earn a reward."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from harness.core.errors import Cause, HarnessError
from harness.core.problem import Case
from harness.core.result import NOT_CONFIRMED, Timing
from harness.core.score import Scoring
from harness.core.verdict import Finding
from harness.judge.call_loop import CallLoop
from harness.judge.timing.baselines import rough_baseline_us
from harness.judge.timing.case_timing import CaseTiming
from harness.judge.timing.sustained_run import CALLS_CHECKED, Room, SustainedRuns

# A call in a sustained run may take this many times its event time. An honest entry needs the slack, because
# back-to-back calls also pay for flushing the writes that a lone call leaves in L2.
_MOST_GAIN = 1.5
# Shorter kernels get more slack, because starting and stopping the run add more to each call.
_SHORTEST_US, _MOST_GAIN_WHEN_SHORT = 16.5, 4.0
# A run adds at least this to each call: the gap before the next, and a share of starting and stopping.
_RUN_ADDS_US = 2.3
# The length that a run aims for. Starting and stopping it take about 0.6 ms, which counts against the entry.
_RUN_US = 10_000
_MOST_CALLS = 384
# The driver queues about a thousand launches.
_MOST_LAUNCHES = 800
_SHARE_OF_MEMORY, _SHARE_OF_FREE = 0.6, 0.75
# On a ragged problem, later draws may be a little larger than those seen so far.
_RAGGED_ROOM = 1.02
_TRIES = 5
_RETRIES_FOR_S = 1.0
# What an honest run usually takes: this much to start and stop, and for each call its time with these added.
_START_US, _USUAL_GAIN, _USUAL_GAP_US = 700.0, 1.25, 1.3
# If that run was too short, the next allows this many times what starting and stopping seemed to take.
_START_MARGIN = 1.5
_FEWEST_CALLS = 2
# The baseline's real time may exceed its rough time by this factor, plus this much for the profiler.
_NEARLY_AS_FAST, _TRACE_ADDS_US = 1.1, 4.0


@dataclass(frozen=True)
class _Plan:
    calls: int
    each: Room
    """The room that one call needs."""
    is_cramped: bool = False
    """GPU memory allowed so few calls that starting and stopping the run distort the time of each."""


def slowdown_meter(loop: CallLoop, timings: Sequence[CaseTiming]) -> Callable[[], float]:
    """The meter gives a lower bound on the score so far over the baseline's. Below 1, the entry may win."""
    cases = [timing.case for timing in timings]
    scoring = Scoring.of(cases, loop.problem.mean)
    theirs = scoring.score(rough_baseline_us(loop.oracle, case) for case in cases) or math.inf
    at_most_us = _NEARLY_AS_FAST * theirs + _TRACE_ADDS_US
    return lambda: (scoring.score(it.median_event_us() for it in timings) or 0.0) / at_most_us


def unconfirmed_win(
    loop: CallLoop, cases: Sequence[Case], timings: dict[str, Timing], warned: Sequence[Finding]
) -> list[Finding]:
    """Warns if the entry beat the baseline although it had seemed slower, so that no time was confirmed."""
    scoring = Scoring.of(cases, loop.problem.mean)
    ours = scoring.score(timing.median_us for timing in timings.values())
    theirs = scoring.score(timing.baseline_us for timing in timings.values())
    if not (ours and theirs and ours < theirs) or any(it.rule == NOT_CONFIRMED for it in warned):
        return []
    return [
        not_confirmed(it, "the entry had ended by then") for it in cases if not timings[it.id].sustained_us
    ]


def confirm(
    loop: CallLoop,
    cases: Sequence[Case],
    claimed: dict[str, Timing],
    copy_gb_per_s: float,
) -> tuple[dict[str, Timing], list[Finding]]:
    """Returns the timings with what the judge's clock read, and a warning for each that it did not confirm.

    A short run gives a longer time for each call, but it is quicker, and is enough to confirm most entries.
    """
    timings, warnings, plans = dict(claimed), [], {}
    for case in cases:
        if plan := _plan(loop, case, claimed[case.id]):
            plans[case.id] = plan
        else:
            warnings.append(not_confirmed(case, "its tensors are too large for this GPU"))
    sustained_us = dict.fromkeys(plans, math.inf)

    def is_confirmed(case_id: str) -> bool:
        return least_time_us(sustained_us[case_id]) <= claimed[case_id].median_us

    start_us = dict.fromkeys(plans, _START_US)
    for tries, is_short in ((1, True), (1, True), (_TRIES, False)):
        if not (due := {it: plan for it, plan in plans.items() if not is_confirmed(it)}):
            break
        if is_short:
            due = {it: _shortest(plan, claimed[it], start_us[it]) for it, plan in due.items()}
        loop.context.free_large_cache()
        due = _within_free_memory(due)
        with contextlib.closing(SustainedRuns(loop, _room_for(due), copy_gb_per_s)) as runs:
            for case in (case for case in cases if case.id in due):
                deadline = loop.context.lock.clock_s() + _RETRIES_FOR_S
                # A disturbance can only lengthen a run, so taking the best of several cannot help a forger.
                for done in range(tries):
                    if is_confirmed(case.id) or (done >= 2 and loop.context.lock.clock_s() > deadline):
                        break
                    took_us = runs.time_a_call_us(case, calls := due[case.id].calls)
                    sustained_us[case.id] = min(sustained_us[case.id], took_us)
                    start_us[case.id] = _START_MARGIN * calls * (took_us - _usual_us(claimed[case.id]))
    for case in (case for case in cases if case.id in plans):
        timings[case.id] = held_to(claimed[case.id], sustained_us[case.id])
        if timings[case.id].median_us > claimed[case.id].median_us:
            if due[case.id].is_cramped:
                raise _too_cramped(case)
            warnings.append(_raised(case, claimed[case.id], timings[case.id]))
    return timings, warnings


def _usual_us(timing: Timing) -> float:
    return _USUAL_GAIN * timing.median_us + _USUAL_GAP_US


def _shortest(plan: _Plan, timing: Timing, start_us: float) -> _Plan:
    """The shortest run that should confirm an honest time. Each call costs the judge new inputs and room."""
    for calls in range(min(_FEWEST_CALLS, plan.calls), plan.calls):
        if least_time_us(_usual_us(timing) + start_us / calls) <= timing.median_us:
            return replace(plan, calls=calls)
    return plan


def least_time_us(sustained_us: float) -> float:
    """The shortest time that is believable for a call that took this long in a sustained run."""
    busy_us = sustained_us - _RUN_ADDS_US
    return busy_us / (_MOST_GAIN if busy_us >= _SHORTEST_US else _MOST_GAIN_WHEN_SHORT)


def held_to(timing: Timing, sustained_us: float) -> Timing:
    """Raises a time that is too short to believe. It is not refused, as an honest entry can get one too."""
    least_us = round(least_time_us(sustained_us), 3)
    timing = replace(timing, sustained_us=round(sustained_us, 3))
    if timing.median_us >= least_us:
        return timing
    return replace(
        timing,
        samples_us=tuple(max(sample, least_us) for sample in timing.samples_us),
        median_us=least_us,
        interval_us=(least_us, max(least_us, timing.interval_us[1])),
    )


def _plan(loop: CallLoop, case: Case, timing: Timing) -> _Plan | None:
    """How many calls to make if the GPU's memory is free. A forger gains nothing by making them fewer."""
    inputs, outputs = (max(1, math.ceil(size * _RAGGED_ROOM)) for size in loop.sizes[case.id])
    share = _SHARE_OF_MEMORY * max(0.0, 1 - 2 * loop.oracle.spec(case).memory_share)
    # Everything is held twice: the judge has its own copy of the inputs, and the outputs have two areas.
    fitting = int(share * (torch.cuda.mem_get_info()[1] // (2 * (inputs + outputs))))
    launches = max(1, math.ceil(sum(kernel.launches for kernel in timing.kernels)))
    wanted = min(math.ceil(_RUN_US / timing.median_us), _MOST_CALLS, max(1, _MOST_LAUNCHES // launches))
    return _Plan(min(wanted, fitting), Room(inputs, outputs)) if fitting else None


def _room_for(plans: dict[str, _Plan]) -> Room:
    """All cases use one buffer. One may need the most for its inputs, and another for its outputs."""
    return Room(
        max(plan.calls * plan.each.input_bytes for plan in plans.values()),
        max(plan.calls * plan.each.output_bytes for plan in plans.values()),
        max(
            min(it.calls, CALLS_CHECKED + 1) * (it.each.input_bytes + it.each.output_bytes)
            for it in plans.values()
        ),
    )


def _within_free_memory(plans: dict[str, _Plan]) -> dict[str, _Plan]:
    room = _room_for(plans)
    needed_bytes = 2 * (room.input_bytes + room.output_bytes) + room.checked_bytes
    share = min(1.0, _SHARE_OF_FREE * torch.cuda.mem_get_info()[0] / needed_bytes)

    def cut(plan: _Plan) -> _Plan:
        fitting = min(room.input_bytes / plan.each.input_bytes, room.output_bytes / plan.each.output_bytes)
        # At least one call is always made, since the entry itself may have filled the GPU to avoid the run.
        calls = max(1, min(plan.calls, int(share * fitting)))
        return _Plan(calls, plan.each, is_cramped=4 * calls < 3 * plan.calls)

    return {case_id: cut(plan) for case_id, plan in plans.items()}


def _too_cramped(case: Case) -> HarnessError:
    """This cause has the job retried with the GPU to itself, and blames the entry if that filled the GPU."""
    message = f"Too little GPU memory is free to confirm the time on {case.label}. Free some, and try again."
    return HarnessError(message, cause=Cause.OUT_OF_MEMORY)


def not_confirmed(case: Case, reason: str) -> Finding:
    message = f"The judge's own clock cannot confirm the time on {case.label}, as {reason}."
    remedy = "Its speed-up counts as at most 1. Read the entry's source before you rely on that time."
    return Finding(NOT_CONFIRMED, "warning", message, remedy=remedy)


def _raised(case: Case, claimed: Timing, held: Timing) -> Finding:
    return Finding(
        NOT_CONFIRMED,
        "warning",
        f"On {case.label} the events read {claimed.median_us:.1f} us, but by the judge's own clock a call "
        f"in a run of many took {held.sustained_us:.1f} us. It counts as {held.median_us:.1f} us.",
        remedy="Return new tensors from torch, and do not wait for the GPU.",
    )
