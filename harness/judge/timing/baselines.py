"""Timing the baseline and the floor, in the judge's process and with the same timer as an entry."""

import contextlib
import functools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from harness.core.problem import Case
from harness.core.result import Timing
from harness.judge.audit.clocks import audit_against_floor, is_under_floor
from harness.judge.audit.trace import cut_into_windows
from harness.judge.call_loop import CallRecord
from harness.judge.checking.oracle import Oracle
from harness.judge.context import Context
from harness.judge.rejection import Rejection
from harness.judge.timing.floor import Floors, copies
from harness.judge.timing.overhead import less_overhead, overhead_of
from harness.judge.timing.recent_times import Measured, recall_or_measure
from harness.runtime.gpu_timer import GpuTimer, TimedCall
from harness.runtime.gradients import with_gradients
from harness.runtime.tracer import Tracer

_LARGE_COPY_BYTES = 1 << 30


def floors(context: Context) -> Floors:
    timer, memory = (functools.partial(it, context) for it in (time_callable, recall_or_measure))
    return Floors(context.device, timer, memory)


def with_baselines(oracle: Oracle, case: Case, timing: Timing, call: CallRecord) -> Timing:
    """`call` is the timed call with the median work."""
    context, work = oracle.context, call.work

    def time_baseline() -> Measured:
        with _baseline(oracle, case, call.seed, "timing") as baseline:
            return time_callable(context, baseline)

    baseline = recall_or_measure(context, (oracle.problem, case.id, work), time_baseline)
    floor = floors(context).of(work) if work else None
    if work and floor and is_under_floor(timing.median_us, floor.event_us):
        # The tolerance may let an entry compute float32 on tensor cores, so their floor is tried too.
        on_tensor_cores = replace(work, dtype=torch.bfloat16) if work.dtype.itemsize > 2 else work
        least = floors(context).of(on_tensor_cores) if context.on_gpu else floor
        audit_against_floor(timing.median_us, least.event_us, case.label)
    if profile := timing.profile:
        tflops = floors(context).matmul_flops_per_us(work.dtype) / 1e6 if work and work.flops else None
        profile = replace(profile, copy_gb_per_s=copy_gb_per_s(context), matmul_tflops=tflops)
    return replace(
        timing,
        baseline_us=round(baseline.event_us, 3),
        floor_us=round(floor.event_us, 3) if floor else None,
        floor_kernel_us=floor.kernel_us if floor else None,
        bytes_moved=work.bytes_moved if work else None,
        flops=work.flops if work else None,
        profile=profile,
        bound=floor.bound if floor else None,
    )


def rough_baseline_us(oracle: Oracle, case: Case) -> float:
    """Times one call. The entry still runs, and can lengthen it but not shorten it."""

    def measure() -> Measured:
        with _baseline(oracle, case, 0, "timing") as baseline:
            return Measured(TimedCall(_timer(oracle.context), baseline).once_us())

    key = oracle.problem, case.id, "rough"
    return recall_or_measure(oracle.context, key, measure).event_us


def compile_baseline(oracle: Oracle, case: Case) -> None:
    doing = "compiling" if oracle.problem.variant.baseline == "compile" else "timing"
    with oracle.context.lock.shared(), _baseline(oracle, case, 0, doing) as baseline:
        baseline()


@contextlib.contextmanager
def _baseline(oracle: Oracle, case: Case, seed: int, doing: str) -> Iterator[Callable[[], Any]]:
    """Yields a function that calls the baseline. An error inside the block is the problem's."""
    sample, binding = oracle.sample(case, seed), oracle.binding
    with oracle.context.problem_code(f"{doing} {case.label}"), torch.no_grad():
        if case.direction == "forward":
            yield binding.baseline(sample.data)
        else:
            arguments = sample.data, oracle.problem.gradient_inputs, sample.cotangent
            yield lambda: with_gradients(lambda data: binding.baseline(data)(), *arguments)


def copy_gb_per_s(context: Context) -> float:
    """The bandwidth of a copy far larger than L2, counting the bytes read and the bytes written."""

    def measure() -> Measured:
        calls = [TimedCall(_timer(context), copy) for copy in copies(context.device, _LARGE_COPY_BYTES)]
        time_us = min(statistics.median(it.samples_us()) for it in calls)
        # Left in torch's cache, these 2 GB would crowd large problems off the card.
        del calls
        torch.cuda.empty_cache()
        return Measured(time_us)

    return 2 * _LARGE_COPY_BYTES / recall_or_measure(context, "copy", measure).event_us / 1e3


def own_overhead_us(context: Context) -> float:
    """What the events add to a time in a judge's process."""
    spin = context.start_timer().spin
    return recall_or_measure(context, "overhead", lambda: time_callable(context, spin)).overhead_us


def time_callable(context: Context, function: Callable[[], Any]) -> Measured:
    """The median time of trusted code."""
    call = TimedCall(_timer(context), function)
    if not context.on_gpu:
        return Measured(statistics.median(call.samples_us()))
    empty, untraced = TimedCall(_timer(context), context.start_timer().spin), call.calls
    # The profiler lengthens calls, so it runs here as it does for an entry.
    tracer = Tracer(gpu=True, operators=False)
    try:
        samples = call.samples_us()
        empties = [empty.once_us() for _ in samples]
    finally:
        trace = tracer.stop()
    try:
        windows = cut_into_windows(trace, [(0, 0)] * (call.calls - untraced + len(empties)))
    except Rejection:
        # No entry is to blame for a bad trace here. An empty window is then taken for the overhead.
        overhead_us = statistics.median(empties)
        return Measured(less_overhead(statistics.median(samples), overhead_us), overhead_us=overhead_us)
    spans = [window.span_us for window in windows[-2 * len(samples) :]]
    gaps = [event_us - span_us for event_us, span_us in zip(samples + empties, spans, strict=True)]
    overhead_us = overhead_of(gaps[len(samples) :], gaps[: len(samples)])
    kernel_us = statistics.median(spans[: len(samples)])
    return Measured(
        less_overhead(statistics.median(samples), overhead_us), kernel_us, overhead_us=overhead_us
    )


def _timer(context: Context) -> GpuTimer | None:
    return context.start_timer() if context.on_gpu else None
