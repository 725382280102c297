"""Handing a job to a server, and following it to its end."""

import contextlib
import dataclasses
import os
import secrets
import threading

from harness.core.errors import HarnessError, Unreachable
from harness.core.tasks import OnProgress, Progress
from harness.core.wire import LONGEST_WAIT_S, JobRequest, JobStatus
from harness.run.cancellation import stoppable
from harness.run.server.connection import Connection

# Windows delivers Ctrl-C only once a read from a socket has returned.
_WAIT_S = 3.0 if os.name == "nt" else LONGEST_WAIT_S


class Jobs:
    """Any number of threads may share one."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._followed: set[int] = set()
        self._lock = threading.Lock()

    def send(self, request: JobRequest, on_progress: OnProgress) -> JobStatus:
        """The idempotency key makes sure that resending the request never creates a second job."""
        request = dataclasses.replace(request, key=request.key or new_key())
        return self._connection.ask(JobStatus, "/jobs", post=request, on_progress=on_progress)

    def follow(self, status: JobStatus, on_progress: OnProgress) -> JobStatus:
        """Wait for the job to finish. An interrupt cancels the job, but a lost connection does not."""
        job = status.id
        with self._lock:
            self._followed.add(job)
        try:
            with stoppable(lambda: self._cancel([job])):
                return self._poll(status, on_progress)
        except Unreachable:
            raise
        except BaseException:
            self._cancel([job])
            raise
        finally:
            with self._lock:
                self._followed.discard(job)

    def cancel_all(self) -> None:
        """This also ends the polls of other threads."""
        with self._lock:
            followed = sorted(self._followed, reverse=True)
        self._cancel(followed)

    def _poll(self, status: JobStatus, on_progress: OnProgress) -> JobStatus:
        route, told = f"/jobs/{status.id}", 0
        while True:
            for notice in status.notices[told:]:
                on_progress(notice)
            told = max(told, len(status.notices))
            if status.finished:
                return status
            on_progress(_step(status))
            query = {"wait": _WAIT_S, "seen": status.version}
            status = self._connection.ask(
                JobStatus, route, query=query, held_s=_WAIT_S, on_progress=on_progress
            )

    def _cancel(self, jobs: list[int]) -> None:
        # Stop at the first failure, since the other requests would only time out in the same way.
        with contextlib.suppress(HarnessError):
            for job in jobs:
                self._connection.ask(JobStatus, f"/jobs/{job}/cancel", post={}, brief=True)


def new_key() -> str:
    return secrets.token_hex(16)


def _step(status: JobStatus) -> Progress:
    if status.state == "waiting":
        return Progress(f"queued, at place {status.place}" if status.place else "queued")
    return status.progress or Progress("started")
