"""Compiling a Triton or Helion entry's later shapes on idle cores, while its first ones are checked.

The extra workers launch none of the entry's kernels, so like any compiling they go on without the GPU's lock.
A failure here is ignored, because the entry's own worker compiles whatever it does not find in its cache.
"""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import filelock
import psutil
import torch

from harness.core.compilation import AHEAD_GPU_BYTES, CompileCall
from harness.core.errors import HarnessError
from harness.core.messages import Done, ModelSetup
from harness.core.problem import Case
from harness.core.tasks import EntryTask
from harness.formats.binding import Binding
from harness.host.cache import cache_root
from harness.judge.context import Context
from harness.judge.rejection import Rejection
from harness.judge.worker_process import WorkerProcess
from harness.runtime import shapes_only
from harness.runtime.tensor_trees import tensors_in

_WORKER_MODULE = "harness.worker.compiling.ahead"
_MEMORY_GB = 4.0
_CONTEXT_BYTES = 600 << 20
_SHARE_OF_FREE_GPU_MEMORY = 1 / 3
# Most Triton entries compile once for all shapes and are done within this time. Helion traces every shape.
_TRITON_HEAD_START_S = 2.0
_IDLE_SAMPLE_S = 0.1
_LONGEST_WAIT_S = 10.0


@contextlib.contextmanager
def compiling_ahead(
    context: Context, task: EntryTask[Any], binding: Binding, cases: Sequence[Case]
) -> Iterator[Callable[[Case], None]]:
    """Wrap the first calls of `cases` in this, and call the function that it yields before each of them."""
    imports = set(context.task_setup.imports)
    is_helion = "helion" in imports
    # The interpreter compiles no Triton, and with C++ each extra worker would only repeat the build.
    can_gain = (
        is_helion or (context.on_gpu and "triton" in imports)
    ) and "torch.utils.cpp_extension" not in imports
    distinct = {
        case.label: case for case in reversed(cases) if not case.raises and case.label != cases[0].label
    }
    if not (can_gain and distinct):
        yield lambda case: None
        return
    with context.lock.shared():
        calls = {
            label: call for label, case in distinct.items() if (call := _call_for(context, binding, case))
        }
    pool = _CompilePool(context, task, context.model_setup(binding), calls)
    manager = threading.Thread(target=pool.run, args=(0.0 if is_helion else _TRITON_HEAD_START_S,))
    manager.start()
    try:
        yield pool.claim
    finally:
        pool.stop()
        manager.join()


def _call_for(context: Context, binding: Binding, case: Case) -> tuple[CompileCall, bytes] | None:
    def pack_inputs() -> bytes | None:
        with context.problem_code(f"generating {case.label}"), torch.no_grad():
            data = binding.generate(case, 0)
            fits = 2 * sum(it.numel() * it.element_size() for it in tensors_in(data)) < AHEAD_GPU_BYTES
            return shapes_only.pack(data) if fits else None

    # Hidden cases differ for every entry, so there is no use in remembering them.
    inputs = pack_inputs() if case.kind == "hidden" else context.cached(("shapes only", case.id), pack_inputs)
    is_forward_only = (case.kind, case.direction) == ("benchmark", "forward")
    graded = () if is_forward_only else binding.problem.gradient_inputs
    return None if inputs is None else (CompileCall(graded), inputs)


def _spare_cores() -> int:
    """The idle cores, less one for the entry's own worker, even if that is not using it just now."""
    cores, busy_percent = os.sched_getaffinity(0), psutil.cpu_percent(_IDLE_SAMPLE_S, percpu=True)
    busy = sum(percent for core, percent in enumerate(busy_percent) if core in cores) / 100
    return len(cores) - max(round(busy), 1)


def _reserve_a_core(held: contextlib.ExitStack, cores: int) -> bool:
    """Judges that start together all see the same idle cores, so each core has a lock."""
    for core in range(cores):
        with contextlib.suppress(OSError):
            held.enter_context(
                filelock.FileLock(cache_root() / "idle-cores" / str(core), timeout=0, thread_local=False)
            )
            return True
    return False


class _CompilePool:
    """Extra workers compile the shapes from last to first, until they meet the entry's own worker."""

    def __init__(
        self,
        context: Context,
        task: EntryTask[Any],
        setup: ModelSetup,
        calls: dict[str, tuple[CompileCall, bytes]],
    ) -> None:
        self._context, self._setup = context, setup
        self._task = dataclasses.replace(
            task, options=dataclasses.replace(task.options, memory_gb=_MEMORY_GB)
        )
        self._calls, self._mutex = calls, threading.Lock()
        self._taken: dict[str, threading.Event] = {}
        self._workers: list[WorkerProcess] = []
        self._stopped = threading.Event()
        self._most = min(len(calls), psutil.virtual_memory().available // int(_MEMORY_GB * 2**30))
        self._cores = len(os.sched_getaffinity(0))
        if context.on_gpu:
            room = torch.cuda.mem_get_info()[0] * _SHARE_OF_FREE_GPU_MEMORY
            self._cores = min(self._cores, 1 + int(room // (AHEAD_GPU_BYTES + _CONTEXT_BYTES)))

    def run(self, delay_s: float) -> None:
        with contextlib.ExitStack() as own, ThreadPoolExecutor(max(self._most, 1)) as threads:
            # An extra worker has its own start-up to pay for, so none may take a core from a judged one.
            _reserve_a_core(own, self._cores)
            self._stopped.wait(delay_s)
            started, most = 0, min(self._most, self._cores - 1)
            while self._calls and started < most and not self._stopped.is_set():
                wanted = min(most, len(self._calls) + started, _spare_cores())
                # Each new CUDA context stalls the card, and a busy host slows the job that is timing.
                if self._context.lock.is_wanted_for_timing():
                    wanted = min(wanted, 1)
                while started < wanted and _reserve_a_core(held := contextlib.ExitStack(), self._cores):
                    threads.submit(self._work, held)
                    started += 1
            self._stopped.wait()

    def claim(self, case: Case) -> None:
        """Takes a shape out of the pool. If one is compiling it, waiting is quicker than starting again."""
        with self._mutex:
            self._calls.pop(case.label, None)
            compiled = self._taken.pop(case.label, None)
        if compiled and not compiled.is_set():
            with self._context.lock.lent():
                compiled.wait(_LONGEST_WAIT_S)

    def stop(self) -> None:
        self._stopped.set()
        for worker in list(self._workers):
            worker.ask_to_stop()

    def _work(self, core: contextlib.ExitStack) -> None:
        with (
            core,
            contextlib.suppress(Rejection, HarnessError),
            WorkerProcess(self._context, self._task, _WORKER_MODULE) as worker,
        ):
            self._workers.append(worker)
            if self._stopped.is_set():
                return
            worker.start(self._setup)
            while self._compile_next(worker):
                pass

    def _compile_next(self, worker: WorkerProcess) -> bool:
        with self._mutex:
            if (label := next(iter(self._calls), None)) is None:
                return False
            (call, inputs), self._taken[label] = self._calls.pop(label), (compiled := threading.Event())
        try:
            worker.exchange(call, Done, "while compiling ahead", inputs)
        finally:
            compiled.set()
        return True
