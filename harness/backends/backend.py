"""Where evaluations run: on this machine, or on a Dask cluster."""

from pathlib import Path
from typing import Protocol

from harness.backends.evaluation import LocalEvaluator
from harness.backends.judge_pool import OnProgress
from harness.backends.local import LocalPool, devices_for
from harness.host.devices import resolve_device
from harness.schema.entry import Entry
from harness.schema.errors import UnsupportedError
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.result import Result


class Backend(Protocol):
    def evaluate(
        self,
        problem: Problem,
        submission: Entry,
        options: Options,
        on_progress: OnProgress | None = None,
    ) -> Result:
        """Thread-safe. Raises a HarnessError only when no entry at all can be judged any more."""

    def close(self) -> None: ...

    def __enter__(self) -> "Backend": ...

    def __exit__(self, *error: object) -> None: ...


class Pool(Backend, Protocol):
    def capacity(self) -> int:
        """How many calls at once keep it busy. A cluster's changes as workers come and go."""


def open_evaluator(device: str, root: Path, scheduler: str | None) -> Backend:
    """For one entry at a time. On a cluster, each worker resolves `device` for itself."""
    return LocalEvaluator(resolve_device(device), root) if scheduler is None else _connect(scheduler, device)


def open_pool(device: str, root: Path, scheduler: str | None) -> Pool:
    return LocalPool(devices_for(device), root) if scheduler is None else _connect(scheduler, device)


def _connect(scheduler: str, device: str) -> Pool:
    try:
        from harness.backends.cluster.backend import Cluster
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"--scheduler needs Dask, and '{error.name}' is not installed. "
            "Install the extra: pip install 'kernel-harness[cluster]'"
        ) from None
    return Cluster(scheduler, device)
