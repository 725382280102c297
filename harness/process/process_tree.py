"""Measuring and ending everything below this process, which must be a subreaper."""

import contextlib
import os
import re
import signal
from pathlib import Path
from typing import Literal

import psutil

from harness.schema import limits

_OWNED_MEMORY = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB", re.MULTILINE)


def over_limit(memory_bytes: int) -> Literal["memory", "processes"] | None:
    descendants = psutil.Process().children(recursive=True)
    if len(descendants) > limits.PROCESSES:
        return "processes"
    if sum(_resident_bytes(process.pid) for process in descendants) <= memory_bytes:
        return None
    # Forked processes share most of their pages. Counting each page once is slow, so it only confirms.
    return "memory" if sum(map(_proportional_bytes, descendants)) > memory_bytes else None


def _resident_bytes(pid: int) -> int:
    """Without mapped files: the CUDA libraries alone are gigabytes that the kernel can drop."""
    try:
        return 1024 * sum(map(int, _OWNED_MEMORY.findall(Path(f"/proc/{pid}/status").read_bytes())))
    except OSError:
        return 0


def _proportional_bytes(process: psutil.Process) -> int:
    resident = _resident_bytes(process.pid)
    try:
        memory = process.memory_full_info()
    except psutil.Error:
        return resident
    return min(resident, int(memory.pss + memory.swap))


def kill_all(child_pid: int) -> int:
    """Kill and reap every descendant, and return how the direct child ended."""
    os.kill(child_pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
    return status
