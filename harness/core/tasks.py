"""What a backend can be asked to do. A task carries its files, so it can be sent to another machine."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Literal, TypeVar

from harness.core.codec import decode
from harness.core.comparison import Comparison
from harness.core.compilation import DEFAULT_ARCH, CompileReport
from harness.core.entry import Entry
from harness.core.messages import Found
from harness.core.options import Options
from harness.core.problem import Case, Problem
from harness.core.result import DeviceSurvey, Result
from harness.core.verdict import Failure
from harness.core.verification import VerifyReport

T = TypeVar("T")


class Task(Generic[T]):
    """harness.judge.main lists the function that runs each kind of task."""

    answer: ClassVar[type[Any]]
    problem: Problem | None


@dataclass(frozen=True)
class EntryTask(Task[T]):
    problem: Problem
    entry: Entry
    options: Options
    total_timeout_s: float | None = field(default=None, kw_only=True)
    """The time limit for the whole task, not counting waits for the GPU."""

    @property
    def hides_its_cache(self) -> bool:
        """Hidden cases get a separate cache, or an untrusted entry could save them and print them later."""
        return self.options.require_sandbox and self.options.mode == "leaderboard"

    @property
    def cache_key(self) -> str:
        return f"h{self.entry.sha256}" if self.hides_its_cache else self.entry.sha256


@dataclass(frozen=True)
class Evaluate(EntryTask[Result]):
    """Judge the entry. Every failure is a verdict, never an exception."""

    answer = Result


@dataclass(frozen=True)
class Compile(EntryTask[CompileReport]):
    """Compile the entry for every shape, without a GPU. Every failure is a report, never an exception."""

    answer = CompileReport
    arch: str = DEFAULT_ARCH
    emit: bool = False
    """Report each kernel's code too."""


@dataclass(frozen=True)
class Compare(EntryTask[Comparison]):
    """Time the entry and its rival, with their calls interleaved."""

    answer = Comparison
    rival: Entry
    labels: tuple[str, ...] = ()
    """The benchmark cases to time; all of them if empty."""


@dataclass(frozen=True)
class Tune(EntryTask[Found]):
    """Search for a faster Helion config on one case."""

    answer = Found
    case: Case
    budget_s: float


@dataclass(frozen=True)
class Verify(Task[VerifyReport]):
    """Prove that the problem's check tells right from wrong."""

    answer = VerifyReport
    problem: Problem


@dataclass(frozen=True)
class Survey(Task[DeviceSurvey]):
    """Report the device and the libraries as a judge sees them."""

    answer = DeviceSurvey
    measure_ceilings: bool = False
    problem: None = None


TASKS: dict[str, type[Task[Any]]] = {
    kind.__name__: kind for kind in (Evaluate, Compile, Compare, Tune, Verify, Survey)
}


def is_quick_check(task: Task[Any]) -> bool:
    """Whether it is short and times nothing, and so may go ahead of other tasks."""
    if isinstance(task, Survey):
        return not task.measure_ceilings
    if isinstance(task, Evaluate):
        return task.options.mode == "test" and not task.options.sanitize
    return isinstance(task, Compile)


@dataclass(frozen=True)
class TaskSetup:
    """What a judge is told before each task. With it comes a file to lock, if the judge has no GPU's lock."""

    imports: tuple[str, ...]
    """Modules that the entry imports, so that the slow ones can be loaded before its worker is forked."""
    private_paths: tuple[str, ...]
    """Folders that the entry must not see, even if they lie inside a system folder."""


@dataclass(frozen=True)
class Reply:
    """How a task ended. A failed evaluation still has a value: what the judge observed before the failure."""

    value: Any = None
    failure: Failure | None = None
    judge_can_rebind: bool = False
    """Whether the judge can take another problem, because this one left no state that would affect it."""

    def unwrap(self, kind: type[T]) -> T:
        if self.failure:
            raise self.failure.as_error()
        return decode(kind, self.value)


@dataclass(frozen=True)
class Progress:
    text: str
    done: int = 0
    total: int = 0
    kind: Literal["step", "note", "warning"] = "step"
    """On the screen, a step is replaced by the next one, while notes and warnings stay."""
    subject: str = ""
    """What is being worked on, such as an entry's file."""


WAITING_FOR_GPU = Progress("waiting for another job")
"""The judge reports another step as soon as the wait is over."""
OnProgress = Callable[[Progress], None]


def ignore_progress(step: Progress) -> None:
    pass


def about(subject: str, on_progress: OnProgress) -> OnProgress:
    """Labels each step with what is being worked on. A path is cut down to its last part."""
    return lambda step: on_progress(replace(step, subject=os.path.basename(subject.rstrip("/"))))
