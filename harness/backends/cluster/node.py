"""What runs on a Dask worker. Only text goes in and out, so the two ends may differ in their Python."""

import functools
import importlib.metadata
import json
import threading
from dataclasses import dataclass
from pathlib import Path

from harness.backends.local import LocalPool, devices_for
from harness.schema.codec import decode
from harness.schema.entry import Entry
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.result import SCHEMA, TIMING_METHOD

# Never closed: their processes end with the worker's, so a job cut short reports nothing and runs again.
_pools: dict[str, LocalPool] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class Order:
    problem: Problem
    submission: Entry
    options: Options


@functools.cache
def release() -> str:
    """What every machine must agree on. Its name and signature must never change."""
    ours, dasks = map(_version, ("kernel-harness", "distributed"))
    return f"kernel-harness {ours} (schema {SCHEMA}, timing method {TIMING_METHOD}) with distributed {dasks}"


def check_device(device: str) -> None:
    """Raises a HarnessError if this machine cannot judge on it."""
    _pool(device)


def judge(client_release: str, device: str, order: str) -> tuple[str, str | None]:
    """This worker's release, and the result if the client's is the same."""
    if (own := release()) != client_release:
        return own, None
    job = decode(Order, json.loads(order))
    return own, _pool(device).evaluate(job.problem, job.submission, job.options).to_json()


def _pool(device: str) -> LocalPool:
    with _lock:
        if device not in _pools:
            _pools[device] = LocalPool(devices_for(device), Path.cwd())
        return _pools[device]


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
