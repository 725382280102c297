"""Warm judges for one device. A judge serves one task at a time, and only ever binds one problem."""

import contextlib
import signal
import tempfile
import threading
from typing import Any

from harness.process import disk
from harness.process.channel import ChannelClosed
from harness.process.requests import HARNESS_FAILED, Exit, SpawnRequest
from harness.process.scratch import new_directory
from harness.process.spawner import Child, ForkServer
from harness.schema.errors import HarnessError, ProblemError
from harness.schema.failure import Failure
from harness.schema.problem import Problem
from harness.schema.result import Verdict
from harness.schema.tasks import Briefing, OnProgress, Progress, Reply, Task


class JudgePool:
    """Safe to use from several threads: each gets a judge of its own."""

    def __init__(self, settings: dict[str, str], private_paths: tuple[str, ...]) -> None:
        self._settings, self._private_paths = settings, private_paths
        self._lock = threading.Lock()
        self._server: ForkServer | None = None
        self._idle: list[tuple[Problem | None, Child]] = []
        self._busy: set[Child] = set()
        self._closed = False

    def run(self, task: Task[Any], imports: tuple[str, ...], on_progress: OnProgress) -> Reply:
        try:
            judge, reusable = self._take(task.problem), False
        except HarnessError as error:
            return Reply(failure=Failure.of(error))
        try:
            on_progress(Progress("starting"))
            judge.channel.send(Briefing(imports, self._private_paths))
            judge.channel.send(task)
            while isinstance(message := judge.channel.receive_parcel(Progress, Reply).message, Progress):
                on_progress(message)
            reply: Reply = message
            reusable = _left_judge_sound(reply)
            return reply
        except ChannelClosed:
            return Reply(failure=Failure.of(_error_for(judge.stop(grace_s=5.0))))
        finally:
            with self._lock:
                self._busy.discard(judge)
                if reusable and not self._closed:
                    self._idle.append((task.problem, judge))
                else:
                    _dismiss(judge)

    @property
    def idle_count(self) -> int:
        return len(self._idle)

    def retire_idle(self) -> None:
        """Ends the judges that have no task. When it returns, their memory is free."""
        with self._lock:
            retired, self._idle = self._idle, []
        for _, judge in retired:
            judge.ask_to_stop()
        for _, judge in retired:
            judge.stop()

    def close(self) -> None:
        """Ends every process. Tasks under way in other threads end as `harness_error`."""
        with self._lock:
            self._closed = True
            for judge in self._busy:
                judge.ask_to_stop()
            for _, judge in self._idle:
                _dismiss(judge)
            self._idle = []
            server, self._server = self._server, None
        if server:
            server.close()

    def _take(self, problem: Problem | None) -> Child:
        with self._lock:
            if self._closed:
                raise HarnessError("This evaluator has been closed.")
            if self._server is None or not self._server.alive:
                for _, stranded in self._idle:
                    _dismiss(stranded)
                self._idle, self._server = [], ForkServer(self._settings)
            judge = self._take_idle(problem) or self._server.spawn(
                SpawnRequest("harness.judge.main", new_directory()), may_spawn=True
            )
            self._busy.add(judge)
            return judge

    def _take_idle(self, problem: Problem | None) -> Child | None:
        for index, (bound, judge) in enumerate(self._idle):
            if bound in (problem, None) and judge.running:
                del self._idle[index]
                return judge
        # Each judge holds a CUDA context, so a new one takes the place of the one unused for longest.
        with contextlib.suppress(IndexError):
            _dismiss(self._idle.pop(0)[1])
        return None


def _left_judge_sound(reply: Reply) -> bool:
    """After a failure in the judge's own process, its CUDA context may be ruined."""
    verdict = reply.failure and reply.failure.verdict
    return reply.value is not None and verdict not in (Verdict.PROBLEM_ERROR, Verdict.HARNESS_ERROR)


def _dismiss(judge: Child) -> None:
    # Closing the lifeline is not enough: a process that the user forked, such as a data loader, holds a copy.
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
            cause=ending.shortage,
        )
    return HarnessError(f"The judge was stopped before it had finished.\n{ending.log[-2000:]}")
