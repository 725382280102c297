"""Whether the server can take jobs."""

from http import HTTPStatus

from django.db import Error as DatabaseError
from django.http import HttpRequest

from harness.service.access import Viewer
from harness.service.api.routing import route
from harness.service.models import Job, State
from harness.service.queue.running import RunningQueue
from harness.service.refusals import Refused


def health(request: HttpRequest, viewer: Viewer) -> dict[str, object]:
    machines = RunningQueue.current.require_machines()
    try:
        waiting = Job.objects.filter(state=State.WAITING).count()
    except DatabaseError:
        raise Refused(HTTPStatus.SERVICE_UNAVAILABLE, "The database does not answer.", 2) from None
    return {"status": "healthy", "machines": len(machines), "waiting": waiting}


# KernelGYM's trainers ask the second.
urlpatterns = [route("healthz", GET=health), route("health", GET=health)]
