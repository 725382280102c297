"""Waiting for a job, and cancelling one."""

import collections
import contextlib
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus

from django.db.models import QuerySet
from django.utils import timezone

from harness.core.wire import JobStatus
from harness.service.access import Viewer
from harness.service.connections import lend_connection
from harness.service.models import State
from harness.service.queue.activity import MOST_WAITS, activity
from harness.service.refusals import Refused

MOST_WAITS_A_TEAM = 32
# A judge reports many steps a second, and each would cost its team a request.
_LEAST_PAUSE_S = 1.0
_waits: collections.Counter[int] = collections.Counter()
_counting = threading.Lock()


def await_status(viewer: Viewer, job_id: int, wait_s: float, seen: str | None = None) -> JobStatus:
    """Returns once the job has finished, or its version is not `seen`, or the time is up."""
    give_up_at = time.monotonic() + wait_s

    def is_over(status: JobStatus) -> bool:
        return status.finished or time.monotonic() >= give_up_at or activity.is_closing

    # The listener comes first, so that no change falls between the look and the wait.
    with activity.listening(job_id) as listener:
        listener.wants_progress = seen is not None
        if is_over(status := viewer.status(viewer.job(job_id))):
            return status
        with _room_to_wait(viewer):
            listener.wants_progress = seen is not None and status.place is not None
            pause_s = _pause_s(status, _LEAST_PAUSE_S) if seen is not None else wait_s
            while True:
                lend_connection()
                listener.wait(min(pause_s, give_up_at - time.monotonic()))
                listener.clear()
                listener.wants_progress = seen is not None
                status = viewer.status(viewer.job(job_id))
                if is_over(status) or seen not in (None, status.version):
                    return status
                pause_s = _pause_s(status, wait_s) if seen is not None else wait_s


def _pause_s(status: JobStatus, if_running_s: float) -> float:
    """Every place changes whenever a job starts, so the further back a job is, the less often it is told."""
    return max(_LEAST_PAUSE_S, status.place / 2) if status.place else if_running_s


def cancel(jobs: QuerySet) -> int:
    """Returns how many were. One that already has its verdict keeps it."""
    count = 0
    for job_id in jobs.filter(state__in=(State.WAITING, State.RUNNING)).values_list("pk", flat=True):
        unjudged = jobs.model.objects.filter(pk=job_id, state__in=(State.WAITING, State.RUNNING))
        if unjudged.update(state=State.CANCELLED, finished_at=timezone.now()):
            count += 1
            if cancellation := activity.running.get(job_id):
                cancellation.cancel()
            activity.changed(job_id)
    return count


@contextlib.contextmanager
def _room_to_wait(viewer: Viewer) -> Iterator[None]:
    team = viewer.require_account().team_id
    with _counting:
        if _waits[team] >= MOST_WAITS_A_TEAM and not viewer.is_trusted:
            too_many = f"A team may wait on {MOST_WAITS_A_TEAM} connections at once. Ask again."
            raise Refused(HTTPStatus.TOO_MANY_REQUESTS, too_many, 1)
        if _waits.total() >= MOST_WAITS:
            raise Refused(HTTPStatus.TOO_MANY_REQUESTS, "Too many are waiting for a job. Ask again.", 1)
        _waits[team] += 1
    try:
        yield
    finally:
        with _counting:
            _waits[team] -= 1
