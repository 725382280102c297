"""One call for `kh debug`: the judge's call loop and the worker, joined in this process, with no sandbox."""

import dataclasses
import io
import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import torch

from harness.core.debugging import DRAW_NAMES, CallChoice, DebugReport
from harness.core.errors import HarnessError, UsageError
from harness.core.messages import Done, Raised, StartDevice
from harness.core.problem import Case
from harness.core.tasks import Evaluate, ignore_progress
from harness.core.verdict import Finding
from harness.formats.catalog import FORMATS
from harness.formats.kernelbench.shrinking import shrunk
from harness.host.atomic_file import write_output
from harness.judge import robustness
from harness.judge.call_loop import Attempt, CallLoop
from harness.judge.checking.checker import SampleInput
from harness.judge.checking.oracle import Oracle, derive_seed
from harness.judge.checking.other_draws import OTHER_WEIGHTS
from harness.judge.context import Context
from harness.judge.rejection import Rejection
from harness.judge.worker_process import WorkerProcess
from harness.patches.patching import after_import, replace
from harness.runtime.models import Tf32Settings
from harness.sandbox.channel import Parcel
from harness.worker.failures import AT_A_BREAKPOINT
from harness.worker.main import Worker


class _SteppingWorker(Worker):
    def patch_libraries(self, *, strict_configs: bool) -> None:
        def run_programs_in_turn() -> None:
            from harness.patches.interpreter import compiler_check, lockstep

            compiler_check.leave_to_the_interpreter()
            replace(lockstep, LARGEST_GROUP=1)

        super().patch_libraries(strict_configs=strict_configs)
        if not self.on_gpu:
            after_import("triton", run_programs_in_turn)


class _InThisProcess(WorkerProcess):
    def __init__(self, context: Context, task: Evaluate) -> None:
        self._context, self.task, self.worker = context, task, _SteppingWorker()
        self._entrys_tf32 = Tf32Settings()

    def exchange(
        self, message: Any, reply: type[Any], where: str, blob: bytes = b"", fds: Sequence[int] = (), **_: Any
    ) -> Any:
        # Entries often turn TF32 on, which must not reach the reference.
        judges_tf32 = Tf32Settings()
        self._entrys_tf32.restore()
        answer = self.worker.reply_to(Parcel(message, blob, list(map(os.dup, fds))))
        self._entrys_tf32 = Tf32Settings()
        judges_tf32.restore()
        if isinstance(answer, Raised):
            if answer.unpatched:
                raise HarnessError(answer.summary)
            if answer.summary == AT_A_BREAKPOINT or "KeyboardInterrupt" in answer.type_names:
                raise KeyboardInterrupt
        return answer


class _OneCall(CallLoop):
    """Each call is the chosen one. An entry with `triton.autotune` gets it once for each config."""

    def __init__(self, oracle: Oracle, worker: _InThisProcess, call: int, save_to: Path | None) -> None:
        super().__init__(oracle, worker.task, cast(int, worker.task.options.seed), worker=worker)
        self._call, self._save_to, self.where = call, save_to, ""

    def next_sample(self, case: Case) -> SampleInput:
        self.calls[case.kind, case.label] = self._call - 1
        sample = super().next_sample(case)
        # A person may stay at a breakpoint for hours, and other jobs must not wait for that.
        self.context.lock.reserve(0.0)
        return sample

    def ask(self, sample: SampleInput, **options: Any) -> Attempt:
        saved = {"inputs": sample.data, "output_gradient": sample.cotangent, "output": None}
        if self._save_to:
            saved["expected"] = None if sample.case.raises else self.oracle.answer(sample)
            # The call may never return, so what is known is saved first.
            _save(saved, self._save_to)
        attempt = super().ask(sample, **options)
        if self._save_to:
            _save(saved | {"output": attempt.answer}, self._save_to)
        self.where = attempt.where
        return attempt


def debug(task: Evaluate, choice: CallChoice, sizes: Mapping[str, Any], save_to: Path | None) -> DebugReport:
    """It needs the environment of a worker, an empty working directory, and a seed in the task's options."""
    context = Context(cast(Any, None), ignore_progress)
    context.start_device()
    sys.path.insert(0, os.getcwd())
    problem, case = shrunk(task.problem).problem if task.problem.variant.shrink else task.problem, None
    if sizes:
        case = _numbered(problem.cases, choice.case)
        problem = FORMATS[problem.format].with_sizes(problem, case, sizes)
        case = dataclasses.replace(case, shape={**case.shape, **sizes}, raises=None)
    process = _InThisProcess(context, dataclasses.replace(task, problem=problem))
    oracle = Oracle(context, context.bind(problem, task.options.timeout_s))
    with context.problem_code("drawing hidden cases"):
        hidden = oracle.binding.hidden_cases(derive_seed(cast(int, task.options.seed), "hidden"))
    case = case or _numbered((*problem.cases, *hidden), choice.case)
    if choice.backward:
        if not problem.gradient_inputs:
            raise UsageError(
                f"--backward needs a problem that grades gradients, and {problem.name} does not."
            )
        case = dataclasses.replace(case, direction="backward")
    # The entry's folder may have a file of the same name as one of the problem's, such as utils.py.
    for name in problem.files.keys() & task.entry.files.keys():
        sys.modules.pop(Path(name).stem, None)
    loop = _OneCall(oracle, process, choice.call, save_to)
    try:
        if context.on_gpu:
            process.ask(StartDevice(), Done, "while CUDA started")
        process.load(context.model_setup(oracle.binding))
        _call(loop, case, choice.draw)
        outcome = "right", 0, f"Right {loop.where}.", ""
    except Rejection as it:
        outcome = it.verdict, it.verdict.exit_status, it.message, it.detail
    warnings = (Finding(rule, "warning", text) for rule, text in process.worker.observations.warnings)
    return DebugReport(problem.name, task.entry.path, *outcome, (*warnings, *loop.partly_right.warnings))


def _call(loop: _OneCall, case: Case, draw: str | None) -> None:
    if not draw:
        loop.call(case)
    elif DRAW_NAMES[draw] != OTHER_WEIGHTS or robustness.perturb_weights(loop):
        robustness.try_draw(
            loop, dataclasses.replace(case, distribution=DRAW_NAMES[draw]), itertools.repeat(None)
        )
    if not loop.where:
        raise UsageError(f"The draw {draw} changes nothing in this case, or the reference cannot take it.")


def _numbered(cases: Sequence[Case], number: int) -> Case:
    if number > len(cases):
        listed = (f"{at:>4}  {it.kind} {it.label}" for at, it in enumerate(cases, start=1))
        raise UsageError("\n".join([f"There is no case {number}. The cases are:", *listed]))
    return cases[number - 1]


def _save(values: dict[str, Any], path: Path) -> None:
    torch.save(_loadable(values), contents := io.BytesIO())
    write_output(path, contents.getvalue())


def _loadable(value: Any) -> Any:
    """By default, torch.load takes only tensors, plain values and plain containers."""
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(_loadable, value))
    if isinstance(value, dict):
        return {_loadable(key): _loadable(item) for key, item in value.items()}
    is_plain = value is None or type(value) in (bool, int, float, complex, str, torch.dtype)
    return value if is_plain or isinstance(value, torch.Tensor) else repr(value)
