"""What every backend offers."""

import abc
from dataclasses import dataclass
from typing import Self, TypeVar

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
