"""Measuring and ending everything below this process, which must be a subreaper."""

import contextlib
import os
import re
import signal
from collections.abc import Collection
from pathlib import Path

import psutil

_OWNED_MEMORY = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB", re.MULTILINE)
_MAPPING = re.compile(
    rb"^\w+-\w+ \S+ \w+ (\w+):(\w+) (\d+) *([^\n]*).*?^Pss: +(\d+).*?^Swap: +(\d+)", re.MULTILINE | re.DOTALL
)


def holds_more_than(
    processes: list[psutil.Process], limit_bytes: int, counted_files: Collection[tuple[int, int]]
) -> bool:
    """Leaves out System V segments and the `counted_files`, given by device and inode."""
    if sum(_resident_bytes(process.pid) for process in processes) <= limit_bytes:
        return False
    # Forked processes share most of their pages. Counting each page once is slow, so it only confirms.
    return sum(_proportional_bytes(process.pid, counted_files) for process in processes) > limit_bytes


def _resident_bytes(pid: int) -> int:
    """Without mapped files: the CUDA libraries alone are gigabytes that the kernel can drop."""
    try:
        return 1024 * sum(map(int, _OWNED_MEMORY.findall(Path(f"/proc/{pid}/status").read_bytes())))
    except OSError:
        return 0


def _proportional_bytes(pid: int, counted_files: Collection[tuple[int, int]]) -> int:
    resident = _resident_bytes(pid)
    try:
        mappings = _MAPPING.findall(Path(f"/proc/{pid}/smaps").read_bytes())
    except OSError:
        return resident
    total_kb = counted_kb = 0
    for major, minor, inode, name, pss_kb, swap_kb in mappings:
        total_kb += int(pss_kb) + int(swap_kb)
        file = os.makedev(int(major, 16), int(minor, 16)), int(inode)
        counted_kb += int(pss_kb) if file in counted_files or name.startswith(b"/SYSV") else 0
    return min(resident, 1024 * total_kb) - 1024 * counted_kb if mappings else resident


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
