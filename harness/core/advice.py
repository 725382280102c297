"""What to try first, from the hardware counters of one case (docs/counters.md)."""

from collections.abc import Iterator

from harness.core.counters import Advice, CaseCounters, CostlyLine, KernelCounters
from harness.core.explanation import percent
from harness.core.result import Timing

_WELL_ABOVE_FLOOR = 1.2
_LEAST_SHARE = 0.1
# Even an empty kernel takes about this long.
_LAUNCH_US = 1.0
_BUSY_PERCENT = 60
_MOST_ADVICE = 4


def advise(case: CaseCounters, timing: Timing) -> tuple[Advice, ...]:
    """The most time to gain comes first. A flaw that costs little is left out, as is any near the floor."""
    counted_us = sum(kernel.time_us for kernel in case.kernels)
    if not counted_us:
        return ()
    # Nsight Compute runs each kernel alone and with empty caches, so only the shares of its times are used.
    busy_us = min(sum(it.time_us for it in timing.kernels) or timing.median_us, timing.median_us)
    kernels = [(kernel, busy_us * (kernel.time_us / counted_us)) for kernel in case.kernels]
    dram_us = sum(time_us * (it.memory_percent or 0) / 100 for it, time_us in kernels)
    tensor_us = sum(time_us * (it.tensor_percent or 0) / 100 for it, time_us in kernels)
    floor_us = timing.floor_us or max(dram_us, tensor_us)
    if timing.median_us < max(_WELL_ABOVE_FLOOR * floor_us, floor_us + _LAUNCH_US):
        return ()
    found = [*_extra_traffic(case, timing, dram_us), *_gaps(case, timing, busy_us)]
    for kernel, time_us in kernels:
        found += _wasted_accesses(kernel, time_us)
        found += _few_blocks(kernel, time_us, case)
        found += _no_tensor_cores(kernel, time_us, case, timing)
    least_us = max(_LEAST_SHARE * timing.median_us, _LAUNCH_US)
    worthwhile = sorted((it for it in found if it.gain_us >= least_us), key=lambda it: -it.gain_us)
    longest, time_us = kernels[0]
    return tuple(
        worthwhile[:_MOST_ADVICE] or _what_limits(longest, min(time_us, timing.median_us - floor_us))
    )


def _about(kernel: KernelCounters, flaw: str, text: str, gain_us: float, line: CostlyLine | None) -> Advice:
    return Advice(
        flaw, text, kernel.name, line.file if line else None, line.line if line else None, round(gain_us, 2)
    )


def _wasted_accesses(kernel: KernelCounters, time_us: float) -> Iterator[Advice]:
    remedies = {
        "uncoalesced": "Make neighbouring threads touch neighbouring addresses: strided access wastes "
        f"{percent(kernel.uncoalesced_percent)} of the sectors that are asked for.",
        "bank-conflicts": "Pad, swizzle or reshape the tile in shared memory: bank conflicts cause "
        f"{percent(kernel.bank_conflict_percent)} of its transactions.",
        "spills": f"Hold fewer values in a thread, or allow it more than {kernel.registers} registers: "
        f"spills and arrays in local memory move {(kernel.spilled_bytes or 0) / 1e6:,.1f} MB.",
    }
    for flaw, text in remedies.items():
        gain_us = time_us * kernel.wasted_percents.get(flaw, 0) / 100
        yield _about(kernel, flaw, text, gain_us, kernel.worst_lines.get(flaw))


def _few_blocks(kernel: KernelCounters, time_us: float, case: CaseCounters) -> Iterator[Advice]:
    if kernel.blocks and kernel.blocks < case.multiprocessors:
        # Half of the multiprocessors may be enough to keep DRAM busy, and then the rest would add nothing.
        used = max(kernel.blocks / case.multiprocessors, (kernel.memory_percent or 0) / 100)
        text = (
            f"Split the work over more blocks: there are only {kernel.blocks}, for "
            f"{case.multiprocessors} multiprocessors."
        )
        yield _about(kernel, "few-blocks", text, (time_us - _LAUNCH_US) * (1 - used), None)


def _no_tensor_cores(
    kernel: KernelCounters, time_us: float, case: CaseCounters, timing: Timing
) -> Iterator[Advice]:
    # This rate is measured in the problem's dtype, so it shows whether tensor cores can take that dtype.
    tflops = (timing.profile and timing.profile.matmul_tflops) or 0.0
    if not (timing.flops and timing.floor_us and kernel.tensor_percent == 0 and 0 < case.fma_tflops < tflops):
        return
    plain_us = timing.flops / case.fma_tflops / 1e6
    # Packed halves do the FLOPs in half of that time. A kernel with far fewer is doing something else.
    if time_us * (kernel.fma_percent or 0) / 100 >= plain_us / 4:
        text = (
            "Multiply on the tensor cores, with tl.dot or mma in the inputs' own dtype: they are idle, "
            f"and reach {tflops:,.0f} TFLOP/s where the other units reach {case.fma_tflops:,.0f}."
        )
        gain_us = time_us * (1 - timing.floor_us / plain_us)
        yield _about(kernel, "no-tensor-cores", text, gain_us, kernel.worst_lines.get("instructions"))


def _extra_traffic(case: CaseCounters, timing: Timing, dram_us: float) -> Iterator[Advice]:
    moved = sum(kernel.bytes_moved or 0 for kernel in case.kernels)
    if not (moved and timing.bytes_moved):
        return
    # Without the profiler, a launch may find in L2 what the one before it left there.
    cached = (sum(kernel.launches for kernel in case.kernels) - 1) * case.l2_bytes
    # Spills and strides have advice of their own.
    explained = sum(
        (it.spilled_bytes or 0) + (it.bytes_moved or 0) * (it.uncoalesced_percent or 0) / 100
        for it in case.kernels
    )
    remedy = "Fuse the kernels" if len(case.kernels) > 1 else "Keep data in registers or shared memory"
    text = (
        f"{remedy}, so that no tensor is read twice: the call moves {moved / 1e6:,.1f} MB through DRAM, "
        f"and needs only {timing.bytes_moved / 1e6:,.1f} MB."
    )
    extra = moved - timing.bytes_moved - cached - explained
    yield Advice("extra-traffic", text, gain_us=round(dram_us * extra / moved, 2))


def _gaps(case: CaseCounters, timing: Timing, busy_us: float) -> Iterator[Advice]:
    if (launches := sum(kernel.launches for kernel in case.kernels)) > 1:
        idle_us = (timing.kernel_us or 0.0) - busy_us
        text = f"Fuse the {launches} launches into fewer: the GPU is idle between them for {idle_us:,.1f} us."
        yield Advice("launches", text, gain_us=round(idle_us, 2))


def _what_limits(kernel: KernelCounters, gain_us: float) -> Iterator[Advice]:
    """For the longest kernel of a slow call in which no flaw stands out."""
    if max(kernel.memory_percent or 0, kernel.tensor_percent or 0) >= _BUSY_PERCENT:
        return
    compute, cache = kernel.compute_percent or 0, kernel.cache_percent or 0
    if cache >= max(compute, _BUSY_PERCENT):
        flaw = "cache-traffic"
        text = f"Use wider loads, and reuse values from registers: a cache is at {cache:.0f}% of its peak."
    elif compute >= _BUSY_PERCENT:
        flaw = "instructions"
        text = f"Run fewer or cheaper instructions: a compute unit is at {compute:.0f}% of its peak."
    else:
        flaw = "latency"
        text = (
            "Keep more work in flight, with more warps or more loads in each: no unit is busy, and warps "
            f"mostly wait for {next(iter(kernel.stall_percents), 'data')}."
        )
    yield _about(kernel, flaw, text, gain_us, kernel.worst_lines.get(flaw) or next(iter(kernel.lines), None))
