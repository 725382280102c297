"""`--sanitize` and `--counters`: calling the entry again, in new workers under NVIDIA's tools."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from harness.core import limits
from harness.core.advice import advise
from harness.core.counters import Counters
from harness.core.errors import UnsupportedError
from harness.core.gpu_tools import CHECKS, Hazard, LeaveTool, ReadReport, Tool, ToolReport, UseTool
from harness.core.messages import Done, ModelSetup
from harness.core.options import Options
from harness.core.problem import Case
from harness.core.result import Timing
from harness.core.tasks import Progress
from harness.core.text import printable
from harness.core.verdict import Finding, Verdict
from harness.host import toolkit
from harness.judge.audit.evidence import Evidence
from harness.judge.call_loop import CallLoop
from harness.judge.rejection import Rejection
from harness.judge.worker_process import WorkerProcess

_MODULE = "harness.worker.under_tool"
_SHOWN_HAZARDS = 10
_FIRST_WITH_TMA = (9, 0)
_TMA_WORDS = re.compile(r"cp\.(reduce\.)?async\.bulk|tensor_?descriptor|cutlass|tilelang", re.IGNORECASE)
_TORCHS_OWN = re.compile(r"(void )?at(_cuda_detail)?::|Mem(cpy|set)")
_TMA_REMEDY = (
    "It is mistaken if cuBLAS, cuDNN or a TMA store wrote that memory, since it cannot see those writes."
)
_REMEDIES = {
    "memcheck": "Check the masks, bounds and alignment of that access.",
    "racecheck": "Put __syncthreads() between the two, or __syncwarp() within one warp.",
    "synccheck": "Every thread that a barrier names must reach it.",
    "initcheck": "Write that memory first, or mask the load.",
}


def require_tools(options: Options, *, on_gpu: bool) -> None:
    """Refuses before the entry is run."""
    if not on_gpu:
        raise UnsupportedError(
            "--sanitize and --counters need a GPU. Without one, use a server that has one."
        )
    if options.sanitize:
        toolkit.require_tool("compute-sanitizer")
    if options.counters:
        toolkit.require_tool("ncu")


def sanitize(judged: CallLoop, setup: ModelSetup, seen: Evidence, known: Rejection | None) -> list[Finding]:
    """Returns warnings, or raises a Rejection. `judged` has ended, with the failure `known` or with none."""
    # After a crash there is no trace, so nothing is known of its kernels.
    calls_a_library = not (seen.own_kernels and all(map(_TORCHS_OWN.match, seen.library_kernels)))
    warnings = []
    with contextlib.ExitStack() as stack:
        # They start side by side, since each takes seconds to import torch.
        loops = [
            stack.enter_context(under(check, judged, seen.own_kernels, calls_a_library)) for check in CHECKS
        ]
        for done, (check, loop) in enumerate(zip(CHECKS, loops, strict=True)):
            loop.context.report(Progress(f"sanitizing with {check}", done, len(CHECKS)))
            report = _run_under_tool(loop, setup, _call_the_tests)
            loop.close()
            if report.hazards and check == "initcheck" and _may_write_by_tma(judged, calls_a_library):
                message = f"compute-sanitizer's initcheck reports: {_describe(report.hazards[0])}."
                warnings.append(Finding("initcheck-unsure", "warning", message, remedy=_TMA_REMEDY))
            elif report.hazards:
                raise _rejection_for(check, report.hazards, known)
            elif reason := printable(report.complaint, 500):
                raise known or UnsupportedError(f"compute-sanitizer's {check} could not finish. {reason}")
    return warnings


def _may_write_by_tma(judged: CallLoop, calls_a_library: bool) -> bool:
    """initcheck does not see what the tensor memory accelerator writes, and takes it for unwritten."""
    sources = judged.worker.task.entry.files.values()
    return torch.cuda.get_device_capability() >= _FIRST_WITH_TMA and (
        calls_a_library or any(map(_TMA_WORDS.search, sources))
    )


def _call_the_tests(loop: CallLoop) -> None:
    with loop.context.lock.shared():
        for case in loop.problem.cases_of("test"):
            has_backward = loop.problem.gradient_inputs and not case.raises
            loop.ask(loop.next_sample(replace(case, direction="backward") if has_backward else case))


def read_counters(
    loop: CallLoop, setup: ModelSetup, cases: Sequence[Case], timings: Mapping[str, Timing]
) -> Counters:
    """`loop` is one that runs under Nsight Compute."""
    for case in cases:
        launches = sum(kernel.launches for kernel in timings[case.id].kernels)
        if launches > limits.PROFILED_LAUNCHES:
            raise UnsupportedError(
                f"A call on {case.label} launches {launches:.0f} kernels, and --counters takes "
                f"{limits.PROFILED_LAUNCHES} at most. Use --mode profile."
            )

    def call_each_twice(loop: CallLoop) -> None:
        with loop.context.lock.shared():
            for case in cases:
                loop.ask(loop.next_sample(case))
        with loop.context.lock.exclusive():
            for done, case in enumerate(cases):
                loop.context.report(Progress(f"reading the counters of {case.label}", done, len(cases)))
                loop.ask(loop.next_sample(case), timed=True)

    loop.context.report(Progress("starting Nsight Compute"))
    report = _run_under_tool(loop, setup, call_each_twice, tuple(case.label for case in cases))
    if not report.counters:
        raise UnsupportedError(
            f"Nsight Compute could not profile the entry: {printable(report.complaint, 500)} "
            "Stop any other profiler on this GPU, such as DCGM's."
        )
    advised = tuple(
        replace(it, label=case.label, advice=advise(it, timings[case.id]))
        for it, case in zip(report.counters.cases, cases, strict=False)
    )
    return replace(report.counters, cases=advised)


@contextlib.contextmanager
def under(
    tool: Tool, judged: CallLoop, kernels: Collection[str] = (), calls_a_library: bool = False
) -> Iterator[CallLoop]:
    """Starts a worker for the same entry under the tool. It does not touch the GPU until it is started."""
    installed = toolkit.require_tool("ncu" if tool == "ncu" else "compute-sanitizer")
    task = judged.worker.task
    # With a time limit of its own, a call that the tool slows down is not taken for one that hangs.
    task = replace(task, options=replace(task.options, timeout_s=judged.worker.timeout_s))
    worker = WorkerProcess(judged.context, task, _MODULE, installed.folders)
    with contextlib.closing(CallLoop(judged.oracle, task, judged.secret, worker=worker)) as loop:
        worker.use_tool(UseTool(tool, installed.program, worker.libraries, tuple(kernels), calls_a_library))
        yield loop


def _run_under_tool(
    loop: CallLoop, setup: ModelSetup, make_calls: Callable[[CallLoop], None], labels: tuple[str, ...] = ()
) -> ToolReport:
    """The entry has run without the tool, so an unexplained failure here is the tool's."""
    failures, report = [], ToolReport()
    try:
        loop.worker.start(setup)
        make_calls(loop)
    except Rejection as rejection:
        failures.append(rejection.message)
    try:
        if loop.worker.alive:
            loop.worker.ask(LeaveTool(), Done, "as it ended")
            asked = ReadReport(loop.worker.task.entry.files, labels)
            report = loop.worker.ask(asked, ToolReport, "while the tool's report was read")
    except Rejection as rejection:
        failures.append(f"{rejection.message} {loop.worker.stop()[-300:]}")
    return replace(report, complaint=failures[0], counters=None) if failures else report


def _rejection_for(check: Tool, hazards: Sequence[Hazard], known: Rejection | None) -> Rejection:
    first, *others = map(_describe, hazards[:_SHOWN_HAZARDS])
    detail = [_REMEDIES[check], *(f"Also: {it}." for it in others), *([known.message] if known else [])]
    return Rejection(
        Verdict.RUNTIME_ERROR, f"compute-sanitizer's {check} reports: {first}.", "\n".join(detail)
    )


def _describe(hazard: Hazard) -> str:
    lines = " and ".join(map(str, hazard.lines[:2]))
    return printable(f"{hazard.text} in the kernel {hazard.kernel[:120]}{lines and f', at {lines}'}", 500)
