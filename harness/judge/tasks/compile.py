"""Compile one entry for every shape. A shape that fails does not stop the rest."""

import dataclasses

import torch

from harness.core.compilation import (
    ARCHITECTURES,
    CompileCall,
    CompiledCall,
    CompiledCase,
    CompileReport,
    KeepCode,
    Kernel,
    within_code_limit,
)
from harness.core.entry import Entry
from harness.core.errors import UnsupportedError
from harness.core.explanation import failure_place
from harness.core.messages import Done
from harness.core.problem import Case
from harness.core.tasks import Compile, Progress, Reply
from harness.core.text import printable
from harness.core.verdict import Finding
from harness.formats.binding import Binding
from harness.formats.needs import why_too_old
from harness.host.compatibility import require_supported_triton
from harness.judge.context import Context
from harness.judge.destinations import destinations_for, takes_destinations
from harness.judge.prebuild import prebuild
from harness.judge.rejection import Rejection
from harness.judge.worker_process import WorkerProcess, preload_libraries
from harness.runtime import shapes_only

_WORKER_MODULE = "harness.worker.compiling.main"
_MOST_WARNINGS = 20


def run(context: Context, task: Compile) -> Reply:
    require_supported_triton(context.task_setup.imports, on_gpu=False)
    if reason := why_too_old(task.problem, ARCHITECTURES[task.arch].capability):
        raise UnsupportedError(f"The problem {reason}.")
    preload_libraries(context, _WORKER_MODULE)
    binding = context.bind(task.problem, task.options.timeout_s)
    with WorkerProcess(context, task, _WORKER_MODULE) as worker:
        compilation = _Compilation(context, binding, worker, task)
        compilation.run()
    return Reply(compilation.report())


class _Compilation:
    def __init__(self, context: Context, binding: Binding, worker: WorkerProcess, task: Compile) -> None:
        self._context, self._binding, self._worker, self._task = context, binding, worker, task
        self._problem = task.problem
        self._kernels: dict[Kernel, dict[str, None]] = {}
        self._cases: list[CompiledCase] = []
        self._failures: list[Rejection] = []
        self._warnings: tuple[tuple[str, str], ...] = ()

    def run(self) -> None:
        self._context.report(Progress("loading"))
        setup = self._context.model_setup(self._binding)
        self._worker.wait_until_ready()
        target, context = ARCHITECTURES[self._task.arch], self._context
        architecture = f"{target.capability[0]}.{target.capability[1]}{target.suffix}"
        prebuild(context.spawner, self._task, context.task_setup.private_paths, architecture, link=False)
        try:
            self._worker.ask(target, Done, "on import")
            if self._task.emit:
                self._worker.ask(KeepCode(), Done, "on import")
            self._worker.load(setup)
        except Rejection as rejection:
            self._failures.append(rejection)
            return
        cases = [case for case in self._problem.cases if not case.raises]
        for done, case in enumerate(cases):
            self._context.report(Progress(f"compiling {case.label}", done, len(cases)))
            try:
                self._compile(case)
            except Rejection as rejection:
                self._failures.append(rejection)
                self._cases.append(CompiledCase(case.kind, case.label, passed=False))
                if not self._worker.alive:
                    return
            else:
                self._cases.append(CompiledCase(case.kind, case.label, passed=True))

    def _compile(self, case: Case) -> None:
        with self._context.problem_code(f"generating {case.label}"), torch.no_grad():
            with shapes_only.ShapesOnly():
                data = self._binding.generate(case, 0)
            inputs = shapes_only.pack(data)
            with shapes_only.ShapesOnly():
                output = self._binding.reference(data) if takes_destinations(self._task) else None
        destinations = destinations_for(self._task, output)
        where = f"on {case.kind} case {case.label}"
        self._call(CompileCall(destinations=destinations), case, where, inputs)
        graded = self._problem.gradient_inputs
        if graded and (case.kind == "test" or case.direction == "backward"):
            self._call(CompileCall(graded, destinations), case, f"{where}, with gradients", inputs)

    def _call(self, request: CompileCall, case: Case, where: str, inputs: bytes) -> None:
        reply: CompiledCall = self._worker.ask(request, CompiledCall, where, inputs)
        self._warnings = reply.warnings[:_MOST_WARNINGS]
        sent = [
            dataclasses.replace(it, name=printable(it.name, 300), code=it.code if self._task.emit else None)
            for it in reply.kernels
        ]
        # The worker is not trusted to have kept to the limit, which is also for all shapes together.
        known = list(dict.fromkeys([*self._kernels, *sent]))
        bounded = dict(zip(known, within_code_limit(known), strict=True))
        for kernel in sent:
            labels = self._kernels.setdefault(bounded[kernel], {})
            if kernel.threads:
                labels[case.label] = None
        if reply.failure:
            raise self._worker.rejection_for(reply.failure, where)

    def report(self) -> CompileReport:
        arch = self._task.arch
        kernels = tuple(dataclasses.replace(it, cases=tuple(labels)) for it, labels in self._kernels.items())
        # A fault of the entry is reported before a shape that this machine could not try.
        worst = min(self._failures, key=lambda failure: failure.verdict.exit_status, default=None)
        done = f"Compiled {len(kernels)} kernel(s) for {arch}" if kernels else "No kernel to compile"
        warnings = (
            Finding(printable(rule, 60), "warning", printable(text, 800)) for rule, text in self._warnings
        )
        return CompileReport(
            problem=self._problem.name,
            submission=self._task.entry.path,
            arch=arch,
            failure=worst.verdict if worst else None,
            message=worst.message if worst else f"{done} on {len(self._cases)} shapes. Nothing was run.",
            detail=worst.detail if worst else "",
            kernels=kernels,
            cases=tuple(self._cases),
            findings=(*(_as_finding(failure, self._task.entry) for failure in self._failures), *warnings),
        )


def _as_finding(failure: Rejection, entry: Entry) -> Finding:
    file, line = failure_place(failure.message, failure.detail, entry.files) or (None, None)
    rule = failure.verdict.replace("_", "-")
    return Finding(rule, "error", failure.message, line, file=file if entry.is_folder else None)
