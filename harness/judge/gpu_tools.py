"""`--sanitize` and `--counters`: calling the entry again, in new workers under NVIDIA's tools."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from harness.core import limits
from harness.core.counters import Counters
from harness.core.errors import UnsupportedError
from harness.core.gpu_tools import CHECKS, Hazard, LeaveTool, ReadReport, Tool, ToolReport, UseTool
from harness.core.messages import Done, ModelSetup
from harness.core.options import Options
from harness.core.problem import Case
from harness.core.result import Timing
from harness.core.tasks import Progress
from harness.core.text import printable
from harness.core.verdict import Verdict
from harness.host import nvidia_tools
from harness.judge.call_loop import CallLoop
from harness.judge.rejection import Rejection
from harness.judge.worker_process import WorkerProcess

_MODULE = "harness.worker.under_tool"
_SHOWN_HAZARDS = 10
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
        nvidia_tools.require("compute-sanitizer")
    if options.counters:
        nvidia_tools.require("ncu")


def sanitize(
    judged: CallLoop, setup: ModelSetup, own_kernels: Collection[str], known: Rejection | None
) -> None:
    """Raises a Rejection if a check finds anything. `judged` has ended, with the failure `known` or none."""
    with contextlib.ExitStack() as stack:
        # They start side by side, since each takes seconds to import torch.
        loops = [stack.enter_context(_under(check, judged, own_kernels)) for check in CHECKS]
        for done, (check, loop) in enumerate(zip(CHECKS, loops, strict=True)):
            loop.context.report(Progress(f"sanitizing with {check}", done, len(CHECKS)))
            failure = _failure_on_the_tests(loop, setup)
            report = _report_of(loop) if loop.worker.alive else ToolReport()
            loop.close()
            if report.hazards:
                raise _rejection_for(check, report.hazards, known)
            if failure:
                raise known or Rejection(failure.verdict, f"With {check}: {failure.message}", failure.detail)
            if report.complaint:
                complaint = printable(report.complaint, 500)
                raise known or UnsupportedError(f"{check} could not check the entry: {complaint}")


def _failure_on_the_tests(loop: CallLoop, setup: ModelSetup) -> Rejection | None:
    """The sanitizer ends the CUDA context at most errors, so a failure may be explained by its report."""
    try:
        loop.worker.start(setup)
        with loop.context.lock.shared():
            for case in loop.problem.cases_of("test"):
                has_backward = loop.problem.gradient_inputs and not case.raises
                loop.ask(loop.next_sample(replace(case, direction="backward") if has_backward else case))
    except Rejection as rejection:
        return rejection
    return None


def read_counters(
    judged: CallLoop, setup: ModelSetup, cases: Sequence[Case], timings: Mapping[str, Timing]
) -> Counters:
    for case in cases:
        launches = sum(kernel.launches for kernel in timings[case.id].kernels)
        if launches > limits.PROFILED_LAUNCHES:
            raise UnsupportedError(
                f"A call on {case.label} launches {launches:.0f} kernels, and --counters takes "
                f"{limits.PROFILED_LAUNCHES} at most. Use --mode profile."
            )
    with _under("ncu", judged) as loop:
        loop.context.report(Progress("starting Nsight Compute"))
        loop.worker.start(setup)
        with loop.context.lock.shared():
            for case in cases:
                loop.ask(loop.next_sample(case))
        with loop.context.lock.exclusive():
            for done, case in enumerate(cases):
                loop.context.report(Progress(f"reading the counters of {case.label}", done, len(cases)))
                loop.ask(loop.next_sample(case), timed=True)
        report = _report_of(loop, tuple(case.label for case in cases))
    if not report.counters:
        raise UnsupportedError(
            f"Nsight Compute could not profile the entry: {printable(report.complaint, 500)} "
            "Stop any other profiler on this GPU, such as DCGM's."
        )
    return report.counters


@contextlib.contextmanager
def _under(tool: Tool, judged: CallLoop, kernels: Collection[str] = ()) -> Iterator[CallLoop]:
    installed = nvidia_tools.require("ncu" if tool == "ncu" else "compute-sanitizer")
    task = judged.worker.task
    # With a time limit of its own, a call that the tool slows down is not taken for one that hangs.
    task = replace(task, options=replace(task.options, timeout_s=judged.worker.timeout_s))
    worker = WorkerProcess(judged.context, task, _MODULE, installed.folders)
    with contextlib.closing(CallLoop(judged.oracle, task, judged.secret, worker=worker)) as loop:
        worker.use_tool(UseTool(tool, installed.program, worker.libraries, tuple(kernels)))
        yield loop


def _report_of(loop: CallLoop, labels: tuple[str, ...] = ()) -> ToolReport:
    loop.worker.ask(LeaveTool(), Done, "as it ended")
    asked = ReadReport(loop.worker.task.entry.files, labels)
    report: ToolReport = loop.worker.ask(asked, ToolReport, "while the tool's report was read")
    return report


def _rejection_for(check: Tool, hazards: Sequence[Hazard], known: Rejection | None) -> Rejection:
    first, *others = map(_describe, hazards[:_SHOWN_HAZARDS])
    detail = [_REMEDIES[check], *(f"Also {it}." for it in others), *([known.message] if known else [])]
    return Rejection(Verdict.RUNTIME_ERROR, f"compute-sanitizer's {check} found {first}.", "\n".join(detail))


def _describe(hazard: Hazard) -> str:
    lines = " and ".join(f"{file}, line {line}" for file, line in hazard.lines[:2])
    place = f"at {lines}, in" if lines else "in"
    return printable(f"{place} the kernel {hazard.kernel[:120]}: {hazard.text}", 500)
