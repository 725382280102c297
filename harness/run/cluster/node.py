"""What runs on each machine of a cluster. Only text goes in and out, so Python versions may differ."""

import functools
import importlib.metadata
import threading
from pathlib import Path

from distributed import get_worker

from harness.core.codec import from_json, to_json
from harness.core.errors import HarnessError
from harness.core.result import SCHEMA, TIMING_METHODS
from harness.core.tasks import TASKS, Progress, Reply
from harness.core.verdict import Failure
from harness.run.cancellation import Cancellation, Cancelled
from harness.run.local import LocalBackend, devices_for
from harness.run.scheduler import Ticket

PROGRESS_TOPIC = "kernel-harness-progress"
MOST_AT_ONCE = 1024
"""In effect no limit: the worker's resource and threads decide how many tasks reach it."""
# Never closed: their processes end with the Dask worker, so an interrupted task gets no false verdict.
_backends: dict[str, LocalBackend] = {}
_lock = threading.Lock()
_running: dict[str, Cancellation] = {}


@functools.cache
def release() -> str:
    """The versions that all machines must share. Other releases call this, so never change its signature."""
    ours, dasks = map(_version, ("kernel-harness", "distributed"))
    method = TIMING_METHODS["cuda"]
    return f"kernel-harness {ours} (schema {SCHEMA}, timing method {method}) with distributed {dasks}"


def describe(device: str) -> str:
    """Raises a HarnessError if this machine cannot judge on that device."""
    return to_json(_backend(device).describe())


def sandbox_gap(device: str) -> str | None:
    return _backend(device).sandbox_gap


def run(client_release: str, device: str, kind: str, task: str) -> tuple[str, str | None]:
    """This machine's release, and the task's Reply if the client's release is the same."""
    if (own := release()) != client_release:
        return own, None
    worker = get_worker()
    key = str(worker.get_current_task())

    def report(step: Progress) -> None:
        worker.log_event(PROGRESS_TOPIC, to_json([key, step]))

    cancellation = _running[key] = Cancellation()
    try:
        with cancellation.applied():
            outcome = _backend(device).serve(Ticket(from_json(TASKS[kind], task), report))
        reply = Reply(None if isinstance(outcome.answer, Exception) else outcome.answer, outcome.failure)
    except HarnessError as error:
        reply = Reply(failure=Failure.of(error))
    except Cancelled:
        reply = Reply(failure=Failure.of(HarnessError("The job was cancelled.")))
    finally:
        _running.pop(key, None)
    return own, to_json(reply)


def cancel(key: str) -> None:
    if cancellation := _running.get(key):
        cancellation.cancel()


def _backend(device: str) -> LocalBackend:
    with _lock:
        if device not in _backends:
            _backends[device] = LocalBackend(devices_for(device), Path.cwd(), at_once=MOST_AT_ONCE)
        return _backends[device]


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
