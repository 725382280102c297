"""Any number of jobs may check answers on a GPU together, but one that is timing has it to itself.

A reader-writer lock on a file ensures that. The rest of this module decides who goes next:

- Jobs that want to time go one after another, the oldest first, and checking stops for them between calls.
- A job whose checks have waited for too long, or are its last, goes ahead of younger ones for a while.
- A job that times nothing counts as older than it is, and goes ahead at once, until it proves slow.
- A job that needs much of the GPU's memory reserves it, and waits in order of age until it fits.

Jobs announce themselves by locking bytes of the same file. Linux releases a dead process's locks.
"""

import contextlib
import fcntl
import os
import struct
import time
from collections.abc import Callable, Iterator

# Each queue is a range of bytes. A job in it locks the byte whose offset is its start time, in microseconds.
_QUEUE_BYTES = 1 << 56
_TIMERS, _OVERDUE, _TURNSTILE, _WANTING_MEMORY, _HOLDING_MEMORY = (
    number * _QUEUE_BYTES for number in range(5)
)
# A reservation locks a byte for each percent. The rest is for CUDA contexts and small jobs.
_RESERVABLE_PERCENT, _LEAST_RESERVED_PERCENT = 75, 3
# Every switch between checking and timing waits for the running calls to end, so switches are kept rare.
_PATIENCE_S, _AHEAD_FOR_S = 2.0, 0.4
# A job with slow calls also waits this many times as long as its last one, or it would hold up all the rest.
_PATIENCE_IN_CALLS = 8
# It is finite, so that a stream of quick checks cannot keep a timed job waiting for ever.
_QUICK_HEAD_START_S = 60.0
# Once a quick check has kept timing waiting for this long in all, it takes turns like any other check.
_QUICK_FOR_S = 5.0
_POLL_S = 0.002
_FLOCK = struct.Struct("hhqqi0q")


class GpuLock:
    """It covers all processes that share /tmp. With no `gpu_uuid`, it guards the CPU within one backend.

    The GPU's device node would reach further, but an entry can open that and so could hold the lock itself.
    """

    def __init__(
        self, gpu_uuid: str | None, on_wait: Callable[[], None], on_resume: Callable[[], None] = lambda: None
    ) -> None:
        self._gpu_uuid, self._on_wait, self._on_resume = gpu_uuid, on_wait, on_resume
        self._waited_s = self._call_began = 0.0
        self._fd, self._operation, self._ahead_until = -1, fcntl.LOCK_UN, 0.0
        self._memory_fd, self.reserved_share = -1, 0.0
        self.begin_job(is_quick=False)

    def begin_job(self, *, is_quick: bool, cpu_lock_file: str = "") -> None:
        self.is_quick, self._cpu_lock_file = is_quick, cpu_lock_file
        self._place = int(1e6 * (time.time() - is_quick * _QUICK_HEAD_START_S))
        self._quick_left_s = is_quick * _QUICK_FOR_S

    def clock_s(self) -> float:
        """It stands still while this job waits, so that a busy GPU costs the job no checks or samples."""
        return time.monotonic() - self._waited_s

    def shared(self, *, is_nearly_done: bool = False) -> contextlib.AbstractContextManager[None]:
        return self._hold(fcntl.LOCK_SH, time.monotonic() + _PATIENCE_S if is_nearly_done else 0.0)

    def exclusive(self) -> contextlib.AbstractContextManager[None]:
        return self._hold(fcntl.LOCK_EX)

    def reserve(self, share: float) -> None:
        """Claims this share of the GPU's memory in place of the last, until it is called with zero.

        Jobs that ran out of memory together would each be retried alone, which leaves the GPU mostly idle.
        """
        if self._memory_fd >= 0:
            os.close(self._memory_fd)
        self._memory_fd, self.reserved_share = -1, share
        if not self._gpu_uuid or (percent := min(round(100 * share), 100)) < _LEAST_RESERVED_PERCENT:
            return
        fd = self._memory_fd = _open_for_everyone(self._gpu_uuid)

        def claim() -> bool:
            held = _bytes_locked(fd, _HOLDING_MEMORY, _HOLDING_MEMORY + _QUEUE_BYTES)
            is_next = not _bytes_locked(fd, _WANTING_MEMORY, _WANTING_MEMORY + self._place)
            fits = is_next and (not held or held + percent <= _RESERVABLE_PERCENT)
            # While this job has the GPU to itself, no other could finish and make room.
            if may_go := fits or self._operation == fcntl.LOCK_EX:
                _lock_bytes(fd, _HOLDING_MEMORY + self._place, percent)
                _lock_bytes(fd, _WANTING_MEMORY + self._place, 1, is_locked=False)
            return may_go

        _lock_bytes(fd, _WANTING_MEMORY + self._place, 1)
        if not claim():
            with self.lent(), self._waiting():
                while not claim():
                    time.sleep(10 * _POLL_S)

    @property
    def can_be_lent(self) -> bool:
        return self._operation == fcntl.LOCK_SH

    @contextlib.contextmanager
    def lent(self, *, even_if_exclusive: bool = False) -> Iterator[None]:
        """Releases a shared lock for the length of the block. The job keeps its place in the queue."""
        if not (self.can_be_lent or (self._operation == fcntl.LOCK_EX and even_if_exclusive)):
            yield
            return
        call_s = self._end_call()
        self._release()
        try:
            yield
        finally:
            self._take(last_call_s=call_s)

    @contextlib.contextmanager
    def downgraded(self) -> Iterator[None]:
        """Turns an exclusive lock into a shared one for the length of the block."""
        if self._operation != fcntl.LOCK_EX:
            yield
            return
        try:
            self._change_to(fcntl.LOCK_SH)
            yield
        finally:
            self._change_to(fcntl.LOCK_EX)

    def give_way(self) -> None:
        """Lets those go first who should. Call it only when none of this job's work is left on the GPU."""
        if self._operation != fcntl.LOCK_UN:
            call_s = self._end_call()
            if not self._may_go():
                fcntl.flock(self._fd, fcntl.LOCK_UN)
                self._take(last_call_s=call_s)

    def is_wanted_for_timing(self) -> bool:
        """Whether any job is timing on the GPU, or waits to. Any thread may ask."""
        if not self._gpu_uuid:
            return False
        with open(_open_for_everyone(self._gpu_uuid)) as file:
            return bool(_a_locked_range(file.fileno(), _TIMERS, _TIMERS + _QUEUE_BYTES))

    def _end_call(self) -> float:
        """Returns how long this job has held the lock since it last offered it to others."""
        began, self._call_began = self._call_began, time.monotonic()
        if self._quick_left_s > 0 and self._has_others(_TIMERS, before=_QUEUE_BYTES):
            self._quick_left_s -= self._call_began - began
        return self._call_began - began

    def _release(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)
        for queue in (_TIMERS, _OVERDUE, _TURNSTILE):
            self._set(queue, is_in=False)

    def _change_to(self, operation: int) -> None:
        self._release()
        self._operation = operation
        self._take()

    @contextlib.contextmanager
    def _hold(self, operation: int, ahead_until: float = 0.0) -> Iterator[None]:
        """Inside another hold, it does nothing."""
        if not (self._gpu_uuid or self._cpu_lock_file) or self._operation != fcntl.LOCK_UN:
            yield
            return
        self._fd = (
            _open_for_everyone(self._gpu_uuid)
            if self._gpu_uuid
            else os.open(self._cpu_lock_file, os.O_RDONLY)
        )
        self._operation, self._ahead_until = operation, ahead_until
        try:
            self._take()
            yield
        finally:
            self._operation = fcntl.LOCK_UN
            os.close(self._fd)

    def _take(self, last_call_s: float = 0.0) -> None:
        self._set(_TIMERS, is_in=self._operation == fcntl.LOCK_EX)
        if not self._try():
            with self._waiting() as started:
                while not self._try():
                    time.sleep(_POLL_S)
                    if (now := time.monotonic()) - started > _PATIENCE_S + _PATIENCE_IN_CALLS * last_call_s:
                        self._ahead_until = max(self._ahead_until, now + _AHEAD_FOR_S)
        self._call_began = time.monotonic()

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[float]:
        started = time.monotonic()
        self._on_wait()
        yield started
        self._waited_s += time.monotonic() - started
        self._on_resume()

    def _try(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            if self._may_go():
                fcntl.flock(self._fd, self._operation | fcntl.LOCK_NB)
                return True
        return False

    def _may_go(self) -> bool:
        if self._operation == fcntl.LOCK_SH:
            self._set(_OVERDUE, is_in=self._quick_left_s > 0 or time.monotonic() < self._ahead_until)
            return not self._has_others(_TURNSTILE, before=_QUEUE_BYTES)
        # Waiting timers hold the turnstile too, so that no checks start in the moment between two of them.
        stops_checks = not self._has_others(_OVERDUE, before=self._place)
        self._set(_TURNSTILE, is_in=stops_checks)
        return stops_checks and not self._has_others(_TIMERS, before=self._place)

    def _set(self, queue: int, *, is_in: bool) -> None:
        _lock_bytes(self._fd, queue + self._place, 1, is_locked=is_in)

    def _has_others(self, queue: int, before: int) -> bool:
        return bool(_a_locked_range(self._fd, queue, queue + before))


def _lock_bytes(fd: int, start: int, count: int, *, is_locked: bool = True) -> None:
    kind = fcntl.F_RDLCK if is_locked else fcntl.F_UNLCK
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, start, count, 0))


def _a_locked_range(fd: int, start: int, end: int) -> range:
    """Any one range that another job has locked between these bytes. It is empty if there is none."""
    wanted = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, end - start, 0)
    kind, _, first, count, _ = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, wanted))
    return range(0) if kind == fcntl.F_UNLCK else range(first, first + count)


def _bytes_locked(fd: int, start: int, end: int) -> int:
    if start >= end or not (found := _a_locked_range(fd, start, end)):
        return 0
    return len(found) + _bytes_locked(fd, start, found.start) + _bytes_locked(fd, found.stop, end)


def _open_for_everyone(gpu_uuid: str) -> int:
    # TMPDIR is ignored, because every user of the card must lock the same file.
    path = f"/tmp/kernel-harness-{gpu_uuid}.lock"
    try:
        fd = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    os.fchmod(fd, 0o444)
    return fd
