"""/api/v1, for our own client and pages (docs/service-api.md)."""

import dataclasses
import importlib.metadata
import io
from dataclasses import dataclass
from http import HTTPStatus

from django.http import FileResponse, HttpRequest, HttpResponse

from harness.contest.board.boards import Leaderboard
from harness.contest.browse import BoardQuery, BoardReport, ProblemList, board_report, problem_row
from harness.core import wire
from harness.core.codec import to_json
from harness.core.options import Variant
from harness.service.access import Viewer
from harness.service.api.routing import as_json, json_text, read_body, read_query, route
from harness.service.contest import contest
from harness.service.models import Job, State
from harness.service.queue import following
from harness.service.queue.intake import enqueue
from harness.service.queue.running import RunningQueue
from harness.service.refusals import Refused

# A clone that was never installed has no release.
_VERSION = next((it.version for it in importlib.metadata.distributions(name="kernel-harness")), "unknown")
_JOBS_A_PAGE = 100


@dataclass(frozen=True)
class _JobsQuery:
    before: int | None = None


@dataclass(frozen=True)
class _PollQuery:
    wait: float = 0.0
    seen: str | None = None


def me(request: HttpRequest, viewer: Viewer) -> wire.Identity:
    account = viewer.require_account()
    names = account.username, account.team.name
    return wire.Identity(*names, account.is_organiser, viewer.competition.name, _VERSION, account.is_trainer)


def problems(request: HttpRequest, viewer: Viewer) -> ProblemList:
    snapshot, machines = viewer.snapshot(), RunningQueue.current.machines

    def rows() -> ProblemList:
        return ProblemList(
            tuple(
                problem_row(it, name, _entries(snapshot.leaderboard, name), machines.why_unsupported(it))
                for name, it in snapshot.problems.items()
            )
        )

    return snapshot.cached("problem list", rows)


def problem(request: HttpRequest, viewer: Viewer, name: str) -> wire.ProblemView:
    found = viewer.problem(name, read_query(request, Variant))
    return wire.ProblemView(found, RunningQueue.current.machines.why_unsupported(found))


def leaderboard(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    query, snapshot = read_query(request, BoardQuery), viewer.snapshot()
    if query.problem and all(board.problem != query.problem for board in snapshot.leaderboard.boards):
        query = dataclasses.replace(query, problem=viewer.problem(query.problem).name)

    def report() -> str:
        return to_json(_made_public(board_report(snapshot.leaderboard.only(query.problem), query)))

    return json_text(snapshot.cached(query, report))


def devices(request: HttpRequest, viewer: Viewer) -> wire.Devices:
    viewer.require_account()
    queue = RunningQueue.current
    survey, working = queue.survey(), queue.machines.working()
    waiting = Job.objects.filter(state=State.WAITING).count()
    slots = queue.machines.slots()
    capacity = (
        slots
        if viewer.is_trusted
        else min(slots, viewer.hosting.unfinished_jobs, following.MOST_WAITS_A_TEAM)
    )
    return wire.Devices(survey, tuple(it.device for it in working), capacity, waiting)


def new_job(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    viewer.require_account()
    job, is_new = enqueue(viewer, read_body(request, wire.JobRequest))
    return as_json(viewer.status(job), HTTPStatus.ACCEPTED if is_new else HTTPStatus.OK)


def jobs(request: HttpRequest, viewer: Viewer) -> wire.JobList:
    found, before = viewer.jobs(), read_query(request, _JobsQuery).before
    found = found if before is None else found.filter(pk__lt=before)
    return wire.JobList(tuple(viewer.status(job, with_answer=False) for job in found[:_JOBS_A_PAGE]))


def job(request: HttpRequest, viewer: Viewer, job_id: int) -> wire.JobStatus:
    query = read_query(request, _PollQuery)
    # Written so that NaN gives no wait.
    wait_s = min(query.wait, wire.LONGEST_WAIT_S) if query.wait > 0 else 0.0
    return following.await_status(viewer, job_id, wait_s, query.seen)


def ncu_rep(request: HttpRequest, viewer: Viewer, job_id: int) -> FileResponse:
    if (report := viewer.ncu_rep(job_id)) is None:
        newest = viewer.hosting.keep_counter_reports
        raise Refused(
            HTTPStatus.NOT_FOUND, f"Job {job_id} has no .ncu-rep. The server keeps the last {newest}."
        )
    return FileResponse(io.BytesIO(report), as_attachment=True, filename=f"job{job_id}.ncu-rep")


def cancel(request: HttpRequest, viewer: Viewer, job_id: int) -> wire.JobStatus:
    if viewer.job(job_id).reason and not viewer.is_organiser:
        raise Refused(HTTPStatus.FORBIDDEN, "Only an organiser may cancel a rejudging.")
    following.cancel(Job.objects.filter(pk=job_id))
    return viewer.status(viewer.job(job_id))


def unknown(request: HttpRequest, viewer: Viewer, rest: str) -> None:
    raise Refused(HTTPStatus.NOT_FOUND, f"This server, of release {_VERSION}, has no such route.")


def _entries(boards: Leaderboard, name: str) -> int:
    """Counted from the boards, because the store would reveal entries submitted during a freeze."""
    return len({(row.author, row.name) for it in boards.boards if it.problem == name for row in it.rows})


def _made_public(report: BoardReport) -> BoardReport:
    if report.json:
        for entry in (it for board in report.json["boards"] for it in board["entries"]):
            entry["record"] = entry["record"].removeprefix(f"{contest().root}/")
        # This list could reveal an entry submitted during the freeze. The rows already show the reasons.
        report.json["competition"]["disqualified"] = []
    return report


urlpatterns = [
    route("me", GET=me),
    route("problems", GET=problems),
    route("problems/<path:name>", GET=problem),
    route("leaderboard", GET=leaderboard),
    route("devices", GET=devices),
    route("jobs", GET=jobs, POST=new_job),
    route("jobs/<int:job_id>", GET=job),
    route("jobs/<int:job_id>/ncu-rep", GET=ncu_rep),
    route("jobs/<int:job_id>/cancel", POST=cancel),
    route("<path:rest>", GET=unknown, POST=unknown),
]
