"""What every backend offers."""

import abc
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from harness.formats import catalog
from harness.schema.problem import AS_WRITTEN, Problem, Variant
from harness.schema.tasks import OnProgress, Task, ignore_progress

T = TypeVar("T")


@dataclass(frozen=True)
class DeviceDescription:
    machine: str
    name: str
    gpu_uuid: str | None
    """None for a CPU."""


class Backend(abc.ABC):
    """Keeps its processes warm until it is closed. Any number of threads may share one."""

    def find_problem(self, name_or_path: str, root: Path, variant: Variant = AS_WRITTEN) -> Problem:
        """What that name means to this backend. A server has problems of its own."""
        return catalog.find_problem(name_or_path, root, variant)

    @abc.abstractmethod
    def run(self, task: Task[T], on_progress: OnProgress = ignore_progress) -> T:
        """Raises a HarnessError if the task could not be done, or if no task can be any more."""

    @abc.abstractmethod
    def describe(self) -> tuple[DeviceDescription, ...]:
        """Its devices. This starts no judge."""

    @abc.abstractmethod
    def capacity(self) -> int:
        """How many tasks at once keep it busy. A cluster's changes as machines come and go."""

    @abc.abstractmethod
    def close(self) -> None:
        """Tasks under way in other threads end as `harness_error`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
