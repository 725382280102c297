"""Waiting for a worker's reply, and telling one that hangs from one that compiles or interprets."""

import contextlib
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import psutil

from harness.core.messages import Compiled, Done, Interpreting
from harness.core.tasks import OnProgress, Progress
from harness.core.text import printable
from harness.core.verdict import Verdict
from harness.judge.rejection import Rejection
from harness.judge.timing.gpu_lock import GpuLock
from harness.sandbox.channel import Channel

_POLL_INTERVAL_S = 0.5
_BUSY_SHARE = 0.05
# Getting the GPU lock back can take seconds, so it is not lent for a compile that is as quick as a cache hit.
_CACHE_HIT_S = 0.05
# An entry can forge the interpreter's progress reports, so they extend the wait only this far.
_LONGEST_WAIT_S = 1800.0
_REPORT_INTERVAL_S = 1.0


class Patience(NamedTuple):
    """Limits on one call. They are tighter than the problem's time limit, which must allow for compiling."""

    idle_s: float
    """How long the worker may go without using the CPU."""
    in_all_s: float = math.inf


def is_stalled(channel: Channel, supervisor_pid: int, most_idle_s: float, most_s: float) -> bool:
    """True once the worker has used no CPU for `most_idle_s`: a hung kernel uses none, but a compiler does.

    False as soon as the worker sends a message, or `most_s` has passed.
    """
    started = last_busy = time.monotonic()
    used_s: float | None = None
    while not channel.is_readable_within(_POLL_INTERVAL_S) and (now := time.monotonic()) - started < most_s:
        before_s, used_s = used_s, _cpu_time_s(supervisor_pid)
        if before_s is None or abs(used_s - before_s) > _BUSY_SHARE * _POLL_INTERVAL_S:
            last_busy = now
        elif now - last_busy > most_idle_s:
            return True
    return False


def _cpu_time_s(supervisor_pid: int) -> float:
    """The CPU time of the worker and its compilers, including those that have ended."""
    total_s = 0.0
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(supervisor_pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                total_s += sum(process.cpu_times()[:4])
    return total_s


def wait_for_compiler(channel: Channel, lock: GpuLock, deadline: float) -> float:
    """Lends the GPU while the worker compiles. Returns the deadline, extended by the wait to get it back."""
    with contextlib.nullcontext() if channel.is_readable_within(_CACHE_HIT_S) else lock.lent():
        channel.receive(Compiled, timeout_s=deadline - time.monotonic())
        left_s = deadline - time.monotonic()
    channel.send(Done(), timeout_s=max(left_s, 1.0))
    return time.monotonic() + left_s


def receive_with_progress(
    channel: Channel,
    kinds: Sequence[type[Any]],
    timeout_s: float,
    where: str,
    report: OnProgress,
    is_shrunk: bool = False,
) -> Any:
    """Allows for Triton's slow interpreter: raises TimeoutError only after `timeout_s` with no progress."""
    # A shrunk problem gets no extra time: it is meant for quick verdicts, often in a loop over many entries.
    longest_s = timeout_s if is_shrunk else max(_LONGEST_WAIT_S, timeout_s)
    started = reported = time.monotonic()
    while isinstance(answer := channel.receive(*kinds, Interpreting, timeout_s=timeout_s), Interpreting):
        now, kernel = time.monotonic(), printable(answer.kernel[:60])
        if now - started > longest_s:
            raise Rejection(
                Verdict.UNSUPPORTED,
                f"The interpreter was still running {kernel} after {now - started:.0f} s {where}. "
                "Judge this entry on a GPU.",
            )
        if now - reported >= _REPORT_INTERVAL_S:
            reported, total = now, min(max(answer.programs, 0), 1 << 62)
            report(
                Progress(f"interpreting {kernel} {where}", min(max(answer.programs_done, 0), total), total)
            )
    return answer
