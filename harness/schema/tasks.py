"""What the user's process and the judge say to each other."""

from dataclasses import dataclass
from typing import Any

from harness.schema.entry import Entry
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.result import Environment, Verdict


@dataclass(frozen=True)
class Task:
    """Run `harness.judge.tasks.<name>.run(context, request)`."""

    name: str
    request: Any


@dataclass(frozen=True)
class Progress:
    text: str
    done: int = 0
    total: int = 0


@dataclass(frozen=True)
class Answer:
    value: Any
    judge_reusable: bool


@dataclass(frozen=True)
class TaskFailed:
    verdict: Verdict
    message: str


@dataclass(frozen=True)
class Job:
    problem: Problem
    submission: Entry
    options: Options
    imports: tuple[str, ...] = ()
    """Modules that the entry imports, so that the slow ones can be loaded before the fork."""
    private_paths: tuple[str, ...] = ()
    """Folders that the entry must not see, even if they lie inside a system folder."""


@dataclass(frozen=True)
class SurveyRequest:
    pass


@dataclass(frozen=True)
class DeviceSurvey:
    environment: Environment
    copy_gb_per_s: float | None = None
    matmul_tflops: dict[str, float] | None = None
