"""Warm judges for one device. A judge serves one task at a time."""

import contextlib
import math
import signal
import tempfile
import threading
import time
from typing import Any, NamedTuple, cast

from harness.core.errors import Cause, HarnessError, ProblemError
from harness.core.problem import Problem
from harness.core.tasks import (
    WAITING_FOR_GPU,
    EntryTask,
    OnProgress,
    Progress,
    Reply,
    Survey,
    Task,
    TaskSetup,
    ignore_progress,
)
from harness.core.verdict import Failure, Verdict
from harness.run.cancellation import stoppable
from harness.sandbox import disk
from harness.sandbox.channel import ChannelClosed
from harness.sandbox.requests import HARNESS_FAILED, Exit, SpawnRequest
from harness.sandbox.scratch import new_directory
from harness.sandbox.spawner import Child, ForkServer

# Each judge holds a CUDA context. Once this many are idle and of no use, a new one replaces the longest idle.
_MOST_UNUSABLE = 2


class _Idle(NamedTuple):
    judge: Child
    problem: Problem | None = None
    can_rebind: bool = True
    is_warming: bool = False
    """Whether it was sent a survey to make it start CUDA, whose reply has not been read."""


class JudgePool:
    """Safe to use from several threads: each gets a judge of its own."""

    def __init__(self, settings: dict[str, str], private_paths: tuple[str, ...], cpu_lock: int) -> None:
        self._settings, self._private_paths, self._cpu_lock = settings, private_paths, cpu_lock
        self._lock = threading.Lock()
        self._server: ForkServer | None = None
        self._idle: list[_Idle] = []
        self._busy: set[Child] = set()
        self._closed = False

    def run(
        self, task: Task[Any], imports: tuple[str, ...], on_progress: OnProgress, new_judge: bool = False
    ) -> tuple[Reply, bool]:
        """The reply, and whether its judge was last used for something other than this problem."""
        try:
            taken, is_reused = self._take(task.problem, new_judge)
            return self._run_on(taken, task, imports, on_progress), is_reused
        except HarnessError as error:
            return Reply(failure=Failure.of(error)), False

    def _run_on(
        self, taken: _Idle, task: Task[Any], imports: tuple[str, ...], on_progress: OnProgress
    ) -> Reply:
        judge, reply = taken.judge, Reply()
        try:
            with stoppable(judge.ask_to_stop):
                on_progress(Progress("starting"))
                if taken.is_warming:
                    _await_reply(judge, math.inf, ignore_progress)
                self._send(judge, task, imports)
                limit_s = task.total_timeout_s if isinstance(task, EntryTask) else None
                reply = _await_reply(judge, limit_s or math.inf, on_progress)
            return reply
        except ChannelClosed:
            return Reply(failure=Failure.of(_error_for(judge.stop(grace_s=5.0))))
        finally:
            with self._lock:
                self._busy.discard(judge)
                if _left_judge_sound(reply) and not self._closed:
                    self._idle.append(_Idle(judge, task.problem or taken.problem, reply.judge_can_rebind))
                else:
                    _dismiss(judge)

    @property
    def idle_count(self) -> int:
        return len(self._idle)

    def retire_idle(self, keep: int = 0) -> None:
        """Ends the idle judges, except the `keep` last used. When it returns, their memory is free."""
        with self._lock:
            retired = [self._idle.pop(0) for _ in range(len(self._idle) - keep)]
        for judge, *_ in retired:
            judge.ask_to_stop()
        for judge, *_ in retired:
            judge.stop()

    def close(self) -> None:
        """Ends every process. Tasks under way in other threads end as `harness_error`."""
        with self._lock:
            self._closed = True
            for judge in self._busy:
                judge.ask_to_stop()
            for judge, *_ in self._idle:
                _dismiss(judge)
            self._idle = []
            server, self._server = self._server, None
        if server:
            server.close()

    def _take(self, problem: Problem | None, new_judge: bool) -> tuple[_Idle, bool]:
        with self._lock:
            if self._closed:
                raise HarnessError("This evaluator has been closed.")
            if self._server is None or not self._server.alive:
                for stranded, *_ in self._idle:
                    _dismiss(stranded)
                self._idle, self._server = [], ForkServer(self._settings)
            idle = None if new_judge else self._take_idle(problem)
            taken = idle or _Idle(_spawn(self._server))
            self._busy.add(taken.judge)
            # Starting CUDA takes seconds, so a GPU that serves several jobs keeps a judge ready for the next.
            has_spare = any(it.can_rebind for it in self._idle)
            if self._settings["CUDA_VISIBLE_DEVICES"] and len(self._busy) > 1 and not has_spare:
                with contextlib.suppress(HarnessError, ChannelClosed):
                    self._idle.append(spare := _Idle(_spawn(self._server), is_warming=True))
                    self._send(spare.judge, Survey(), ())
            return taken, bool(idle and idle.problem != problem)

    def _take_idle(self, problem: Problem | None) -> _Idle | None:
        """One that has this problem loaded, or else the longest idle of those that can load it."""
        for idle in sorted(self._idle, key=lambda it: it.problem != problem):
            if (idle.problem == problem or idle.can_rebind) and idle.judge.running:
                self._idle.remove(idle)
                return idle
        if len(self._idle) >= _MOST_UNUSABLE:
            _dismiss(self._idle.pop(0).judge)
        return None

    def _send(self, judge: Child, task: Task[Any], imports: tuple[str, ...]) -> None:
        judge.channel.send(TaskSetup(imports, self._private_paths), fds=[self._cpu_lock])
        judge.channel.send(task)


def _spawn(server: ForkServer) -> Child:
    return server.spawn(SpawnRequest("harness.judge.main", new_directory()), may_spawn=True)


def _await_reply(judge: Child, limit_s: float, on_progress: OnProgress) -> Reply:
    """The time limit runs from the judge's first progress message, and pauses while it waits for the GPU."""
    left_s = limit_s
    while isinstance(message := judge.channel.receive_parcel(Progress, Reply).message, Progress):
        on_progress(message)
        if message != WAITING_FOR_GPU and left_s < math.inf:
            started = time.monotonic()
            if left_s <= 0 or not judge.channel.is_readable_within(left_s):
                too_long = f"Judging the entry took longer than the limit of {limit_s:g} s for a whole job."
                return Reply(failure=Failure(Verdict.TIMEOUT, too_long))
            left_s -= time.monotonic() - started
    return cast(Reply, message)


def _left_judge_sound(reply: Reply) -> bool:
    """Whether the judge can be reused. A failure in its own process may have corrupted its CUDA context."""
    verdict = reply.failure and reply.failure.verdict
    return reply.value is not None and verdict not in (Verdict.PROBLEM_ERROR, Verdict.HARNESS_ERROR)


def _dismiss(judge: Child) -> None:
    # Closing our socket is not enough: a process that the user forked, such as a data loader, holds a copy.
    judge.ask_to_stop()
    judge.abandon()


def _error_for(ending: Exit) -> HarnessError:
    if trouble := disk.trouble([tempfile.gettempdir()], disk.FULL_BYTES, {}):
        return HarnessError(
            f"{trouble}. Make room, or set TMPDIR to a writable folder.\n{ending.log[-2000:]}"
        )
    if ending.status == -signal.SIGALRM:
        return ProblemError("The problem's own code ran past the time limit. Mend it, or raise --timeout.")
    if ending.cause == "ended" and ending.status != HARNESS_FAILED:
        return ProblemError(
            f"The judge {ending.describe()}: the problem's own code crashed or ran out of memory.\n"
            f"{ending.log[-2000:]}",
            cause=Cause.KILLED if ending.was_killed else ending.shortage,
        )
    return HarnessError(f"The judge was stopped before it had finished.\n{ending.log[-2000:]}")
