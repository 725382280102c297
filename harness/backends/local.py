"""Every GPU of this machine, with several evaluations on each."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from harness.backends.judge_pool import OnProgress
from harness.backends.shared_device import SharedDevice
from harness.host.devices import Device, resolve_device, visible_gpus
from harness.schema.entry import Entry
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.result import Result

# Each evaluation holds two CUDA contexts, and a GPU serves contexts in turn.
_MOST_ON_A_DEVICE = 8


def devices_for(request: str) -> list[Device]:
    """`auto` and `cuda` mean every GPU."""
    first = resolve_device(request)
    return visible_gpus() if first.is_gpu and request in ("auto", "cuda") else [first]


class LocalPool:
    def __init__(self, devices: Sequence[Device], root: Path) -> None:
        self._load = {SharedDevice(device, root): 0 for device in devices}
        self._lock = threading.Lock()

    def capacity(self) -> int:
        """A core for each evaluation, since most of one is spent compiling."""
        devices = len(self._load)
        return max(devices, min(len(os.sched_getaffinity(0)), devices * _MOST_ON_A_DEVICE))

    def evaluate(
        self,
        problem: Problem,
        submission: Entry,
        options: Options,
        on_progress: OnProgress | None = None,
    ) -> Result:
        with self._lock:
            device = min(self._load, key=self._load.__getitem__)
            self._load[device] += 1
        try:
            return device.evaluate(problem, submission, options, on_progress)
        finally:
            with self._lock:
                self._load[device] -= 1

    def close(self) -> None:
        for device in self._load:
            device.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
