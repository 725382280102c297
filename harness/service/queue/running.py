"""The queue's threads. One hands the waiting jobs to the scheduler, in the order of their turns."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from http import HTTPStatus

from django.db import connection
from django.db.models import Count, Q

from harness.core.errors import HarnessError
from harness.core.result import DeviceSurvey
from harness.core.tasks import Survey
from harness.run.cancellation import Cancellation, Cancelled
from harness.run.scheduler import Ticket
from harness.service.models import Job, State
from harness.service.queue.activity import activity
from harness.service.queue.attempt import attempt, held_problems
from harness.service.queue.clerk import Clerk
from harness.service.queue.machines import Health, Machines
from harness.service.refusals import Refused

_IDLE_S = 1.0
_IS_ENTRANT = Q(account__is_organiser=False, account__is_trainer=False)
_log = logging.getLogger(__name__)


class RunningQueue:
    current: "RunningQueue"
    """This process's, for the routes."""

    def __init__(self, machines: Machines) -> None:
        self.machines = machines
        self._survey: DeviceSurvey | None = None
        self._surveying = threading.Lock()
        self._in_spare_places: set[int] = set()
        self._threads = [
            threading.Thread(target=_keep_doing, args=job, daemon=True)
            for job in ((self._dispatch, activity.to_judge), (Clerk().work, activity.to_store))
        ]

    def start(self) -> None:
        RunningQueue.current = self
        for thread in self._threads:
            thread.start()

    def await_first_machine(self) -> None:
        """Raises a HarnessError if every machine has failed its test."""
        while not any(it.trouble is None for it in self.machines.present.values()):
            present = list(self.machines.present.values())
            if present and all(it.is_tested and it.trouble for it in present):
                raise HarnessError(
                    f"No machine can judge. On {present[0].machine.name}: {present[0].trouble}"
                )
            time.sleep(0.05)

    def require_machines(self) -> list[Health]:
        if not (working := self.machines.working()):
            raise Refused(HTTPStatus.SERVICE_UNAVAILABLE, "No machine takes jobs just now.", 2)
        return working

    def survey(self) -> DeviceSurvey:
        """Measured once, since it holds the GPU."""
        with self._surveying:
            if self._survey is None:
                # Like a self-test it takes no place, so that a client can connect however long the queue is.
                machine = self.require_machines()[0].machine
                with contextlib.suppress(HarnessError):
                    outcome = machine.run(Ticket(Survey(measure_ceilings=True)))
                    self._survey = None if outcome.failure else outcome.answer
            if self._survey is None:
                raise Refused(HTTPStatus.SERVICE_UNAVAILABLE, "The device did not answer.", 5)
            return self._survey

    def close(self) -> None:
        """Jobs under way run again after the next start."""
        activity.close()
        for thread in self._threads:
            thread.join(timeout=5)
        self.machines.close()

    def _dispatch(self) -> None:
        """Only one thread calls this, so a job is never given out twice."""
        self.machines.call_roll()
        # A job that a killed server left running, or whose attempt gave no verdict, goes back to the queue.
        running = set(activity.running)
        for job_id in Job.objects.filter(state=State.RUNNING).values_list("pk", flat=True):
            if job_id not in running:
                Job.objects.filter(pk=job_id, state=State.RUNNING).update(state=State.WAITING)
        while not activity.is_closing and (job_id := self._next()):
            activity.running[job_id], arrived = Cancellation(), threading.Event()
            threading.Thread(target=self._run, args=(job_id, arrived), daemon=True).start()
            # The scheduler goes by the order of arrival, which must be that of the turns.
            arrived.wait()

    def _next(self) -> int | None:
        """The scheduler gets only as many jobs as it has places for, so that the others keep their turns."""
        given = set(activity.running)
        self._in_spare_places &= given
        waiting = Job.objects.filter(state=State.WAITING).exclude(pk__in=given).order_by("turn", "pk")
        waiting = waiting.exclude(problem__in=held_problems()).values_list("pk", flat=True)
        in_slots = given - self._in_spare_places
        if (free := self.machines.slots() - len(in_slots)) > 0:
            # An entrant's team takes another slot only while it has fewer than are free, which leaves room.
            held = Job.objects.filter(pk__in=in_slots).values("team").annotate(slots=Count("pk"))
            at_limit = held.filter(slots__gte=free).values("team")
            if job_id := waiting.exclude(_IS_ENTRANT & Q(team__in=at_limit)).first():
                return int(job_id)
        if len(self._in_spare_places) < sum(it.machine.spare_places for it in self.machines.working()):
            # A team's checks that hang must not fill the places that are kept for everyone's.
            checking = Job.objects.filter(is_check=True, pk__in=given).values("team")
            if job_id := waiting.filter(is_check=True).exclude(_IS_ENTRANT & Q(team__in=checking)).first():
                self._in_spare_places.add(job_id)
                return int(job_id)
        return None

    def _run(self, job_id: int, arrived: threading.Event) -> None:
        try:
            with contextlib.suppress(Cancelled), activity.running[job_id].applied():
                if job := Job.objects.filter(pk=job_id, state=State.WAITING).first():
                    attempt(job, self.machines, arrived)
        except Exception:
            _log.exception("Job %d goes back to the queue.", job_id)
        finally:
            connection.close()
            activity.progress.pop(job_id, None)
            del activity.running[job_id]
            arrived.set()
            activity.changed(job_id)
            activity.to_judge.set()


def _keep_doing(work: Callable[[], None], prompt: threading.Event) -> None:
    """Until the server closes: when prompted, and once a second. A database that is away stops nothing."""
    complaint = ""
    while not activity.is_closing:
        prompt.clear()
        try:
            work()
            complaint = ""
        except Exception as error:
            connection.close()
            if repr(error) != complaint:
                _log.exception("The queue is held up, and keeps trying.")
            complaint = repr(error)
        prompt.wait(_IDLE_S)
