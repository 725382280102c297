"""A team's history, and one job: its place, its progress and its verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_safe

from harness.contest.board.boards import Board
from harness.contest.board.rows import Row
from harness.core import explanation, figures, wire
from harness.core.codec import encode
from harness.core.counters import Counters
from harness.core.result import Result
from harness.core.timestamps import timestamp
from harness.service.access import Viewer
from harness.service.models import CounterReport, Job
from harness.service.pages.links import ServerLinks
from harness.service.pages.rendering import TEMPLATES, file_download, page
from harness.service.queue.attempt import held_problems
from harness.service.queue.following import await_status
from harness.service.refusals import Refused

_JOBS_A_PAGE = 50


@dataclass(frozen=True)
class Mark:
    line: int
    severity: str
    text: str


def _marks_of(result: Result, main_file: str) -> list[Mark]:
    """The marks for the main file, with the line of the failure first."""
    marks = [
        Mark(it.line, it.severity, f"{it.message} {it.remedy}".strip())
        for it in result.findings
        if it.line and it.file in (None, main_file)
    ]
    place = None if result.accepted else explanation.failure_place(result.message, result.detail, [main_file])
    if place and all((mark.line, mark.severity) != (place[1], "error") for mark in marks):
        marks.insert(0, Mark(place[1], "error", result.message))
    # Each shape says much the same of a line, so only the first one's words are kept.
    costly: dict[tuple[int, str], Mark] = {}
    for mark in _counter_marks(result.counters or Counters(), main_file):
        costly.setdefault((mark.line, mark.severity), mark)
    return [*marks, *costly.values()]


def _counter_marks(counters: Counters, main_file: str) -> Iterator[Mark]:
    for case in counters.cases:
        for advice in case.advice:
            if advice.line and advice.file in (None, main_file):
                yield Mark(advice.line, "warning", advice.text)
        for it in (line for kernel in case.kernels for line in kernel.lines if line.file == main_file):
            share = f"{figures.percent(it.sample_percent)} of its kernel's samples on {case.label}"
            yield Mark(it.line, "info", ": ".join(filter(None, (share, it.reason))))


@require_safe
@login_required
def history(request: HttpRequest) -> HttpResponse:
    jobs = Paginator(request.viewer.jobs().select_related("account"), _JOBS_A_PAGE).get_page(
        request.GET.get("page")
    )
    return page(request, "live/history.html", jobs=jobs)


@require_safe
@login_required
def job(request: HttpRequest, job_id: int) -> HttpResponse:
    viewer = request.viewer
    found = viewer.job(job_id)
    return page(request, "live/job.html", **_panel_values(viewer, found, viewer.status(found)))


@require_safe
def panel(request: HttpRequest, job_id: int) -> HttpResponse:
    """Polled by the job page's script. With `seen`, it waits until the job's version changes."""
    viewer, seen = request.viewer, request.GET.get("seen")
    if viewer.account is None:
        raise Refused(HTTPStatus.UNAUTHORIZED, "Sign in to follow a job.")
    status = await_status(viewer, job_id, wire.LONGEST_WAIT_S if seen else 0.0, seen)
    values = _panel_values(viewer, viewer.job(job_id), status)
    html = TEMPLATES.get_template("live/panel.html").render(values)
    marks = encode(values["marks"])
    return JsonResponse(
        {"html": html, "version": status.version, "finished": status.finished, "marks": marks}
    )


@require_safe
@login_required
def download(request: HttpRequest, job_id: int) -> HttpResponse:
    return file_download(request, request.viewer.job(job_id).entry.files)


def _panel_values(viewer: Viewer, job: Job, status: wire.JobStatus) -> dict[str, Any]:
    result = status.result
    return {
        "job": job,
        "job_status": status,
        "marks": _marks_of(result, job.entry.main_file) if result else [],
        "output": explanation.last_output(result) if result else "",
        "explanation": explanation,
        "has_ncu_rep": result and result.counters and CounterReport.objects.filter(job=job).exists(),
        "notes": [it.text for it in job.typed_notes if it.kind == "advice"],
        "is_held": status.state == "waiting" and job.problem in held_problems(),
        "rows": _rows(viewer, job)
        if result and job.kind == "submit" and (result.accepted or job.reason)
        else [],
        "links": ServerLinks(),
        "is_after_freeze": viewer.is_frozen and viewer.contest.is_frozen(timestamp(job.submitted_at)),
    }


def _rows(viewer: Viewer, job: Job) -> list[tuple[Board, Row]]:
    return [
        (board, row)
        for board in (viewer.snapshot().leaderboard.only(job.problem).boards if viewer.has_started else ())
        for row in board.by_author.get(job.team.name, ())
        if (row.name, row.latest.source_sha256) == (job.name, job.source_sha256)
    ]
