"""Noticing other processes on the card."""

import contextlib
import os
from dataclasses import dataclass

import psutil

from harness.host.devices import nvml


@dataclass(frozen=True)
class Neighbours:
    strangers: int = 0
    started_by_entry: int = 0


def find_neighbours(gpu_uuid: str | None, keeper_pid: int) -> Neighbours:
    """Counts other processes on the GPU. Judges and workers are left out, since they honour the GPU lock."""
    library = nvml()
    if gpu_uuid is None or library is None:
        return Neighbours()
    try:
        handle = library.nvmlDeviceGetHandleByUUID(gpu_uuid)
        pids = [process.pid for process in library.nvmlDeviceGetComputeRunningProcesses(handle)]
    except library.NVMLError:
        return Neighbours()
    if len(pids) <= 2:
        return Neighbours()
    started_by_entry = 0
    with contextlib.suppress(psutil.Error):
        family = psutil.Process(keeper_pid).children(recursive=True)
        started_by_entry = sum(_uses_gpu(process) and not _is_harness(process) for process in family)
    if os.getpid() in pids:
        ours = sum(_is_harness(process) for process in psutil.process_iter() if process.pid in pids)
    else:
        # In a container NVML reports the host's process ids, so ours are counted instead of matched by id.
        ours = sum(_is_harness(process) and _uses_gpu(process) for process in psutil.process_iter())
    return Neighbours(max(0, len(pids) - ours), started_by_entry)


def _is_harness(process: psutil.Process) -> bool:
    try:
        return any(word.endswith("harness/process/boot.py") for word in process.cmdline())
    except psutil.Error:
        return False


def _uses_gpu(process: psutil.Process) -> bool:
    """Only a process with a CUDA context maps /dev/nvidia-uvm."""
    try:
        with open(f"/proc/{process.pid}/maps") as maps:
            return any("/dev/nvidia-uvm" in line for line in maps)
    except OSError:
        return False
