"""What a judge keeps from one task to the next: its device, the GPU lock, and the problem it has loaded."""

import contextlib
import os
import signal
import traceback
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import torch

from harness.core.errors import HarnessError, ProblemError, UnsupportedError
from harness.core.messages import ModelSetup
from harness.core.problem import Problem
from harness.core.tasks import WAITING_FOR_GPU, Progress, TaskSetup
from harness.core.text import printable
from harness.formats.binding import Binding, bind
from harness.host.devices import Device
from harness.judge.blame import Footprint
from harness.judge.timing.gpu_lock import GpuLock
from harness.judge.torch_snapshot import TorchSnapshot
from harness.runtime.gpu_timer import GpuTimer
from harness.runtime.shortage import cause_of
from harness.runtime.tracer import Tracer
from harness.sandbox.spawner import Spawner

T = TypeVar("T")
_MOST_CACHED_BYTES = 2 << 30


class Context:
    def __init__(self, spawner: Spawner, report: Callable[[Progress], None]) -> None:
        self.spawner, self.report = spawner, report
        self.hardware = Device.of_this_process()
        self.on_gpu = self.hardware.is_gpu
        self.device = torch.device("cuda:0" if self.on_gpu else "cpu")
        self.lock = GpuLock(
            self.hardware.gpu_uuid, lambda: report(WAITING_FOR_GPU), lambda: report(Progress("running"))
        )
        self.task_setup = TaskSetup((), ())
        self.problem_timeout_s = 0.0
        self.footprints: list[Footprint] = []
        """One for each worker that the current task has started."""
        self.snapshot = TorchSnapshot()
        self._timer: GpuTimer | None = None
        self._bound: Problem | None = None
        self._binding: Binding | None = None
        self._cache: dict[Hashable, Any] = {}

    def start_device(self) -> None:
        """This does not take the GPU lock. It can spoil a rare sample of another's timing, but no median."""
        if not self.on_gpu or torch.cuda.is_initialized():
            return
        try:
            torch.zeros(1, device=self.device)
        except (AssertionError, RuntimeError) as error:
            raise UnsupportedError(
                f"torch {torch.__version__} cannot use this GPU: {error}. "
                "Install a CUDA build of torch that suits the driver, or use --device cpu.",
                cause=cause_of(error),
            ) from None

    def start_timer(self) -> GpuTimer:
        """The first call is slow, and needs no lock."""
        if self._timer is None:
            self._timer = GpuTimer()
            # The first trace is slow to start, and later ones start while the GPU's lock is held.
            Tracer(gpu=True, operators=False).stop()
        return self._timer

    def free_large_cache(self) -> None:
        """What torch keeps for later is lost to the other jobs on the GPU."""
        if self.on_gpu and torch.cuda.memory_reserved() > _MOST_CACHED_BYTES:
            torch.cuda.empty_cache()

    def bind(self, problem: Problem, timeout_s: float | None = None) -> Binding:
        self.problem_timeout_s = timeout_s or problem.limits.timeout_s
        if self._bound and self._bound != problem:
            self._binding, self._cache = None, {}
            self.snapshot.restore(self._bound.files)
        self._bound = problem
        if self._binding is None:
            # A short --timeout is meant for the calls. Loading gets longer, as it may import large libraries.
            with self.problem_code("loading", max(self.problem_timeout_s, problem.limits.timeout_s)):
                self._binding = bind(problem, self.device)
        return self._binding

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Remembers a fact about the bound problem that does not depend on the entry."""
        if key not in self._cache:
            self._cache[key] = compute()
        value: T = self._cache[key]
        return value

    def model_setup(self, binding: Binding) -> ModelSetup:
        with self.problem_code("building its model"):
            return binding.model_setup()

    @contextlib.contextmanager
    def problem_code(self, doing: str, timeout_s: float | None = None) -> Iterator[None]:
        """Blames the problem for any error inside the block. If the block hangs, SIGALRM ends the judge."""
        signal.setitimer(signal.ITIMER_REAL, timeout_s or self.problem_timeout_s)
        try:
            yield
            if self.on_gpu:
                torch.cuda.synchronize()
        except HarnessError:
            raise
        except torch.OutOfMemoryError as error:
            sizes = ". ".join(str(error).split(". ")[:3])
            message = f"The problem's own code ran out of memory while {doing}: {sizes}."
            raise ProblemError(message, cause=cause_of(error)) from None
        except (Exception, SystemExit) as error:
            raise ProblemError(_describe(error, doing), cause=cause_of(error)) from error
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _describe(error: BaseException, doing: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if os.path.dirname(frame.filename) == os.getcwd()]
    place = f" in {os.path.basename(own[-1].filename)}, line {own[-1].lineno}," if own else ""
    return printable(
        f"The problem's own code failed{place} while {doing}: {type(error).__name__}: {error}", 1000
    )
