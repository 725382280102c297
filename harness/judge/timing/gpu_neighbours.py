"""Noticing what else uses the GPU while an entry is timed: other processes, and a display."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from harness.core.verdict import Finding
from harness.host.devices import Device, nvml

# The driver can list a process for a moment after it has gone.
_DRIVER_LAG_S = 0.1


@dataclass(frozen=True)
class Neighbours:
    other_processes: int = 0
    started_by_entry: int = 0
    has_display: bool = False

    def warnings(self) -> Iterator[Finding]:
        if self.other_processes:
            message = f"{self.other_processes} other process(es) on the GPU may have slowed the entry."
            yield Finding("gpu-shared", "warning", message, remedy="Time it again on an idle card.")
        if self.has_display:
            message = "The GPU also drives a display, which may have slowed the entry."
            yield Finding("gpu-shared", "warning", message, remedy="Time it again on a card with no display.")


def find_neighbours(gpu_uuid: str | None, supervisor_pid: int) -> Neighbours:
    if gpu_uuid is None:
        return Neighbours()
    has_display = bool(_ask_nvml("nvmlDeviceGetDisplayActive", gpu_uuid))
    # Two processes are the judge and its worker.
    if len(_pids_on(gpu_uuid)) <= 2:
        return Neighbours(has_display=has_display)
    started_by_entry = 0
    with contextlib.suppress(psutil.Error):
        family = psutil.Process(supervisor_pid).children(recursive=True)
        started_by_entry = sum(_uses_gpu(process) and not _is_harness(process) for process in family)
    if others := count_other_processes(gpu_uuid):
        time.sleep(_DRIVER_LAG_S)
        others = min(others, count_other_processes(gpu_uuid))
    return Neighbours(others, started_by_entry, has_display)


def _ask_nvml(function: str, gpu_uuid: str) -> Any:
    """None if there is no driver, or if it cannot answer this for the GPU."""
    if library := nvml():
        with contextlib.suppress(library.NVMLError):
            return getattr(library, function)(Device(gpu_uuid).handle)
    return None


def _pids_on(gpu_uuid: str) -> list[int]:
    return [process.pid for process in _ask_nvml("nvmlDeviceGetComputeRunningProcesses", gpu_uuid) or ()]


def count_other_processes(gpu_uuid: str) -> int:
    """Counts the processes on the GPU, except the judges and workers that share our GPU lock."""
    # Ours are listed first, or one that ended between the two listings would be counted as another's.
    ours = {it.pid: _is_on(it, gpu_uuid) for it in psutil.process_iter() if _shares_our_lock(it)}
    pids = _pids_on(gpu_uuid)
    # In a container NVML gives the host's process ids, which match none of ours. So one of ours is subtracted
    # if it is seen to use the GPU, or if NVML lists its id, which is all that shows for another user's.
    return max(0, len(pids) - sum(is_on or pid in pids for pid, is_on in ours.items()))


def _shares_our_lock(process: psutil.Process) -> bool:
    """A harness with another /tmp, as in a container or a service with PrivateTmp, locks other files."""
    if not _is_harness(process):
        return False
    try:
        # A worker's sandbox has its own /tmp, so the one that counts is that of the fork server above it.
        fork_server = [process, *itertools.takewhile(_is_harness, process.parents())][-1]
        return _tmp_folder(fork_server.pid) == _tmp_folder(os.getpid())
    except (psutil.Error, OSError):
        # It has ended meanwhile.
        return True


def _tmp_folder(pid: int) -> tuple[str, Path] | None:
    """The file system that holds a process's /tmp, and the folder there. Anyone may read its mountinfo."""
    folders = {}
    for line in Path(f"/proc/{pid}/mountinfo").read_text(errors="replace").splitlines():
        _, _, device, root, mount_point = line.split()[:5]
        if mount_point in ("/tmp", "/"):
            folders[mount_point] = device, Path(root, os.path.relpath("/tmp", mount_point))
    return folders.get("/tmp") or folders.get("/")


def _living(process: psutil.Process) -> psutil.Process:
    """The process, or if it is ending, its nearest ancestor that is not.

    A process that is ending has no command line any more, but stays on the GPU until its memory is freed.
    """
    while not _command_line(process) and (parent := process.parent()):
        process = parent
    return process


def _command_line(process: psutil.Process) -> bytes:
    return Path(f"/proc/{process.pid}/cmdline").read_bytes()


def _is_harness(process: psutil.Process) -> bool:
    try:
        return bool(re.search(rb"harness/\w+/boot\.py\0", _command_line(_living(process))))
    except (psutil.Error, OSError):
        return False


def _is_on(process: psutil.Process, gpu_uuid: str) -> bool:
    try:
        # This is read first, so that a process which starts to end meanwhile is still counted.
        uses_gpu = _uses_gpu(process)
        living = _living(process)
        may_be_on_gpu = uses_gpu or living is not process
        return may_be_on_gpu and living.environ().get("CUDA_VISIBLE_DEVICES") == gpu_uuid
    except (psutil.Error, OSError):
        return False


def _uses_gpu(process: psutil.Process) -> bool:
    """Only a process with a CUDA context maps /dev/nvidia-uvm."""
    try:
        # CUDA always starts threads, so this skips the slow reading of every supervisor's mappings.
        if process.num_threads() == 1:
            return False
        with open(f"/proc/{process.pid}/maps") as maps:
            return any("/dev/nvidia-uvm" in line for line in maps)
    except (psutil.Error, OSError):
        return False
