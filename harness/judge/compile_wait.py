"""Waiting for a worker that has stopped to compile, while others have the GPU."""

import contextlib
import select
import time

from harness.judge.timing.gpu_lock import GpuLock
from harness.process.channel import Channel
from harness.schema.messages import Compiled, Done

# Getting the lock back can take seconds, so it is kept for a kernel that only comes from the cache.
_CACHED_MS = 200


def wait_for_compiler(channel: Channel, lock: GpuLock, deadline: float) -> float:
    """Returns the deadline, put off by the wait for the lock, which is not the entry's doing."""
    poller = select.poll()
    poller.register(channel, select.POLLIN)
    with contextlib.nullcontext() if poller.poll(_CACHED_MS) else lock.lent():
        channel.receive(Compiled, timeout_s=deadline - time.monotonic())
        left_s = deadline - time.monotonic()
    channel.send(Done(), timeout_s=max(left_s, 1.0))
    return time.monotonic() + left_s
