"""What every backend offers."""

import abc
import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from harness.core.errors import UnsupportedError
from harness.core.options import AS_WRITTEN, Options, Variant
from harness.core.problem import Problem
from harness.core.tasks import OnProgress, Task, ignore_progress
from harness.formats import catalog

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
        """Look up a problem for this backend. A server overrides this, since it has its own problems."""
        return catalog.find_problem(name_or_path, root, variant)

    def sandboxed(self, options: Options) -> Options:
        """The options for entries that nobody has reviewed, as in a batch. Raises if that is unsafe here."""
        if options.allow_partial_sandbox:
            return options
        if gap := self.sandbox_gap:
            raise UnsupportedError(
                f"{gap} To run entries all the same, give --allow-partial-sandbox, "
                "or allow_partial_sandbox=True in Python."
            )
        # A machine may join a cluster later, so each job checks for itself too.
        return replace(options, require_sandbox=True)

    @functools.cached_property
    def sandbox_gap(self) -> str | None:
        """Which protection its machines lack and how to enable it, or None if the sandbox is complete."""
        return None

    @abc.abstractmethod
    def run(self, task: Task[T], on_progress: OnProgress = ignore_progress) -> T:
        """Raises a HarnessError if the task could not be done, or if the backend can run no more tasks."""

    @abc.abstractmethod
    def describe(self) -> tuple[DeviceDescription, ...]:
        """Its devices. This starts no judge."""

    @abc.abstractmethod
    def capacity(self) -> int:
        """How many concurrent tasks keep it busy. On a cluster, this changes as machines come and go."""

    @functools.cached_property
    def threads(self) -> ThreadPoolExecutor:
        """For a caller with many tasks: enough threads to keep it busy, which take their work in order."""
        return ThreadPoolExecutor(self.capacity())

    def close(self) -> None:
        """Tasks under way end as `harness_error`. Work that waits in `threads` is dropped."""
        if threads := vars(self).get("threads"):
            threads.shutdown(wait=False, cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
