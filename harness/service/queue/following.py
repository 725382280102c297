"""Waiting for a job, and cancelling one."""

import collections
import contextlib
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from harness.schema.wire import JobStatus
from harness.service.access import Viewer
from harness.service.models import UNFINISHED, State
from harness.service.queue.activity import activity
from harness.service.refusals import Refused

MOST_WAITS_A_TEAM = 32
# A place changes whenever any job starts. Telling every waiter at once would cost more than it is worth.
_PLACE_POLL_S = 2.0
# A judge reports many steps a second, and each would cost its team a request.
_LEAST_WAIT_S = 0.25
_waits: collections.Counter[int] = collections.Counter()
_counting = threading.Lock()


def await_status(viewer: Viewer, job_id: int, wait_s: float, seen: str | None = None) -> JobStatus:
    """Returns once the job has finished, or its version is not `seen`, or the time is up."""
    give_up_at = time.monotonic() + wait_s

    def is_over(status: JobStatus) -> bool:
        return status.finished or time.monotonic() >= give_up_at or activity.is_closing

    if is_over(status := viewer.status(viewer.job(job_id))):
        return status
    with _teams_share(viewer), activity.listening(job_id) as listener:
        # It may have finished before there was a listener to tell.
        pause_s = 0.0 if viewer.job(job_id).state not in UNFINISHED else _LEAST_WAIT_S
        while True:
            # There are more waiters than a database has connections.
            connection.close()
            listener.wait(min(pause_s, give_up_at - time.monotonic()))
            listener.clear()
            listener.wants_progress = seen is not None
            status = viewer.status(viewer.job(job_id))
            if is_over(status) or seen not in (None, status.version):
                return status
            pause_s = _PLACE_POLL_S if seen and status.place else wait_s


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
def _teams_share(viewer: Viewer) -> Iterator[None]:
    team = viewer.require_account().team_id
    with _counting:
        if _waits[team] >= MOST_WAITS_A_TEAM and not viewer.is_organiser:
            too_many = f"A team may wait on {MOST_WAITS_A_TEAM} connections at once. Ask again."
            raise Refused(HTTPStatus.TOO_MANY_REQUESTS, too_many, 1)
        _waits[team] += 1
    try:
        yield
    finally:
        with _counting:
            _waits[team] -= 1
