"""Tasks on this computer, each of whose devices is a machine to the scheduler."""

import functools
import os
import platform
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from harness.core.codec import decode
from harness.core.compilation import CompileReport
from harness.core.errors import Cause, HarnessError
from harness.core.tasks import Compare, Compile, EntryTask, Evaluate, Progress, Reply, Task
from harness.core.verdict import Verdict
from harness.host.devices import Device, resolve_device, visible_gpus
from harness.host.entry_caches import bound_bytes, quota_bytes
from harness.host.requirements import check_sandbox
from harness.lint.report import lint
from harness.run.backend import DeviceDescription
from harness.run.evaluation import Lint, evaluate
from harness.run.judge_pool import JudgePool
from harness.run.scheduler import Company, Fault, Machine, Outcome, Scheduler, Ticket
from harness.sandbox.confine import chosen_mechanisms

LOST_GPU = "The GPU is lost: it no longer answers its driver. See nvidia-smi."
# Each task holds two CUDA contexts, and a GPU time-slices between its contexts.
_MOST_ON_A_DEVICE = 16
# A build with torch's full headers takes 3 GB, in addition to the judge and the worker.
_HOST_BYTES_A_TASK = 4 << 30


def devices_for(request: str) -> list[Device]:
    """`auto` and `cuda` mean every GPU."""
    first = resolve_device(request)
    return visible_gpus() if first.is_gpu and request in ("auto", "cuda") else [first]


class LocalBackend(Scheduler):
    def __init__(
        self, devices: Sequence[Device], root: Path, lint: Lint = lint, at_once: int | None = None
    ) -> None:
        super().__init__()
        # A bad setting is reported now, and not once for each entry.
        for read_setting in (chosen_mechanisms, quota_bytes, bound_bytes):
            read_setting()
        # A file in memory leaves nothing behind, even if this process is killed.
        self.cpu_lock = os.memfd_create("kh-cpu-lock")
        weakref.finalize(self, os.close, self.cpu_lock)
        self.lint, self.private_paths = lint, (str(root.resolve()), os.getcwd(), os.path.expanduser("~"))
        # Triton chooses between interpreting and compiling as it is imported, so compiling has its own pool.
        self.compilers = JudgePool({"CUDA_VISIBLE_DEVICES": ""}, self.private_paths, self.cpu_lock)
        # Most of an evaluation is compiling, so each task needs one core and enough memory for a build.
        room = min(len(os.sched_getaffinity(0)), psutil.virtual_memory().total // _HOST_BYTES_A_TASK)
        slots = -(-at_once // len(devices)) if at_once else min(room // len(devices), _MOST_ON_A_DEVICE)
        self.devices = [LocalMachine(self, device, max(1, slots)) for device in devices]
        self.machines = {it.name: it for it in self.devices}

    def describe(self) -> tuple[DeviceDescription, ...]:
        devices = (it.device for it in self.devices if not it.device.is_lost)
        return tuple(DeviceDescription(platform.node(), it.name, it.gpu_uuid) for it in devices)

    @functools.cached_property
    def sandbox_gap(self) -> str | None:
        _, conflicts = check_sandbox(self.devices[0].device)
        return next((f"{it.message} Remedy: {it.remedy}." for it in conflicts), None)

    def close(self) -> None:
        super().close()
        for judges in (self.compilers, *(it.judges for it in self.devices)):
            judges.close()


class LocalMachine(Machine):
    def __init__(self, backend: LocalBackend, device: Device, slots: int) -> None:
        super().__init__(device.gpu_uuid or "cpu", slots)
        self._backend, self.device = backend, device
        self.judges = JudgePool(device.settings(), backend.private_paths, backend.cpu_lock)

    def company_for(self, ticket: Ticket) -> Company:
        # On the CPU, a timed job would be slowed by another that starts or builds, which needs no lock.
        is_timed_on_cpu = isinstance(ticket.task, EntryTask) and not (ticket.is_check or self.device.is_gpu)
        return Company.CHECKS if is_timed_on_cpu and ticket.company is Company.ANY else ticket.company

    def run(self, ticket: Ticket) -> Outcome:
        if isinstance(ticket.task, Compile):
            return self._compile(ticket.task, ticket)
        if not self.is_lost:
            outcome = self._judge(ticket)
            if not (outcome.failure and self.device.is_lost):
                return outcome
        # Check the other GPUs too: they often fail together, as when they share a power supply.
        for machine in self._backend.devices:
            if not machine.is_lost and machine.device.is_lost:
                machine.is_lost = True
                ticket.on_progress(
                    Progress(f"{machine.name} is lost, and gets no more work.", kind="warning")
                )
        return Outcome.failed(ticket.task, HarnessError(LOST_GPU), Fault.LOST_GPU)

    def _judge(self, ticket: Ticket) -> Outcome:
        task, fault = ticket.task, None

        def run(imports: tuple[str, ...]) -> Reply:
            nonlocal fault
            if ticket.company is not Company.ANY:
                self.judges.retire_idle(keep=0 if ticket.needs_new_judge else 1)
            idle_judges_hold_memory = self.judges.idle_count > 1
            reply, is_reused = self.judges.run(task, imports, ticket.on_progress, ticket.needs_new_judge)
            fault = _fault_in(reply, is_reused, is_crowded=ticket.had_company or idle_judges_hold_memory)
            return reply

        if isinstance(task, Evaluate):
            result, failure = evaluate(task, self.device, self._backend.lint, run)
            return Outcome(result, failure, fault)
        reply = run(_imports(task, self._backend.lint))
        answer = reply.failure.as_error() if reply.failure else decode(task.answer, reply.value)
        return Outcome(answer, reply.failure, fault)

    def _compile(self, task: Compile, ticket: Ticket) -> Outcome:
        report, fault = self._backend.lint(task.problem, task.entry, rules=False), None
        if not (failure := report.refusal(on_gpu=True)):
            compilers = self._backend.compilers
            reply, is_reused = compilers.run(task, report.imports, ticket.on_progress, ticket.needs_new_judge)
            if not (failure := reply.failure):
                return Outcome(decode(CompileReport, reply.value))
            fault = _fault_in(reply, is_reused, is_crowded=False)
        refusal = CompileReport(
            problem=task.problem.name,
            submission=task.entry.path,
            arch=task.arch,
            failure=failure.verdict,
            message=failure.message,
            detail=failure.detail,
            findings=report.findings,
        )
        return Outcome(refusal, failure, fault)


def _fault_in(reply: Reply, is_reused: bool, *, is_crowded: bool) -> Fault | None:
    if (failure := reply.failure) is None:
        return None
    if failure.cause is Cause.KILLED:
        return Fault.KILLED
    if failure.cause is Cause.OUT_OF_MEMORY and is_crowded:
        return Fault.CROWDED_OUT
    return Fault.REUSED_JUDGE if is_reused and failure.verdict is Verdict.PROBLEM_ERROR else None


def _imports(task: Task[Any], lint: Lint) -> tuple[str, ...]:
    if not isinstance(task, EntryTask):
        return ()
    entries = (task.entry, task.rival) if isinstance(task, Compare) else (task.entry,)
    return tuple(name for entry in entries for name in lint(task.problem, entry, rules=False).imports)
