"""The routes that GPU MODE's popcorn-cli uses, with the fields of its own server, KernelBot."""

import base64
import io
import json
import re
import zipfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import PurePath
from typing import Any

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse

from harness.core import limits
from harness.core.codec import encode
from harness.core.entry import LONE_FILES, MAIN_FILE, Entry
from harness.core.errors import UsageError
from harness.core.options import Mode, Options
from harness.core.result import CaseResult, Result
from harness.core.text import printable
from harness.core.timestamps import timestamp
from harness.core.verdict import Verdict
from harness.core.wire import LONGEST_WAIT_S, JobKind, JobRequest, JobStatus
from harness.service.access import Viewer
from harness.service.api.routing import as_json, read_query, route
from harness.service.connections import lend_connection
from harness.service.models import UNFINISHED, Job, State
from harness.service.queue import following
from harness.service.queue.intake import enqueue
from harness.service.queue.running import RunningQueue
from harness.service.refusals import Refused, source_too_large

_MODES: dict[str, Mode] = {"test": "test", "benchmark": "benchmark", "leaderboard": "leaderboard"}
_PLAIN_PROFILE = Options(mode="profile")
_MOST_LISTED = 200


@dataclass(frozen=True)
class _ListQuery:
    leaderboard: str | None = None
    limit: int = 20


def leaderboards(request: HttpRequest, viewer: Viewer) -> list[dict[str, Any]]:
    shared: dict[str, Any] = {"deadline": viewer.competition.deadline, "gpu_types": _gpus(), "task": {}}
    return [
        {"id": number, "name": name, "description": problem.statement or problem.title, **shared}
        for number, (name, problem) in enumerate(viewer.problems().items(), 1)
    ]


def gpus(request: HttpRequest, viewer: Viewer, board: str) -> list[str]:
    viewer.problem(board)
    return _gpus()


def submit(request: HttpRequest, viewer: Viewer, board: str, gpu: str, mode: str) -> HttpResponse:
    """`gpu` is ignored, since a file's header may name one of GPU MODE's. Each run reports the real GPU."""
    viewer.require_account()
    if mode.lower() not in _MODES:
        raise UsageError(f"The mode is one of {', '.join(_MODES)}, and not '{printable(mode[:40])}'.")
    job = _enqueue(viewer, board, _uploaded(request), Options(mode=_MODES[mode.lower()]))
    details = {"id": job.pk, "job_status_id": job.pk}
    body = {"details": details, "status": "accepted", "runner_queue": _queue(viewer.status(job))}
    return as_json(body, HTTPStatus.ACCEPTED)


def profile(request: HttpRequest, viewer: Viewer, board: str, gpu: str) -> HttpResponse:
    """The client has one profile mode, so where there can be no counters it gets a profile without them."""
    viewer.require_account()
    entry = _uploaded(request)
    try:
        job, why_plain = _enqueue(viewer, board, entry, Options(counters=True)), None
    except Refused as refusal:
        job, why_plain = _enqueue(viewer, board, entry, _PLAIN_PROFILE), str(refusal)
    return StreamingHttpResponse(_events(viewer, job, why_plain), content_type="text/event-stream")


def submissions(request: HttpRequest, viewer: Viewer) -> list[dict[str, Any]]:
    query, jobs = read_query(request, _ListQuery), viewer.jobs().filter(kind__in=("evaluate", "submit"))
    jobs = jobs.filter(problem=viewer.problem(query.leaderboard).name) if query.leaderboard else jobs
    gpu = next(iter(_gpus()), "")
    return [
        _summary(job) | {"runs": [{"gpu_type": gpu, "score": _seconds(job.score_us)}] if job.verdict else []}
        for job in jobs[: min(max(query.limit, 0), _MOST_LISTED)]
    ]


def submission(request: HttpRequest, viewer: Viewer, job_id: int) -> dict[str, Any]:
    status = viewer.status(job := viewer.job(job_id))
    error = _error(status)
    state = {"waiting": "pending", "running": "running"}.get(status.state, "failed" if error else "succeeded")
    return _summary(job) | {
        "user_id": job.team.name,
        "code": job.entry.source,
        "runs": _runs(job, status.result) if status.result else [],
        "job": {"status": state, "error": error},
        "runner_queue": _queue(status),
    }


def delete(request: HttpRequest, viewer: Viewer, job_id: int) -> dict[str, Any]:
    if viewer.job(job_id).reason or not following.cancel(Job.objects.filter(pk=job_id)):
        raise Refused(HTTPStatus.CONFLICT, "Only a job of your own that has no verdict yet can be withdrawn.")
    return {"status": "ok", "submission_id": job_id}


def register(request: HttpRequest, viewer: Viewer) -> None:
    raise UsageError(
        "Sign up on this server's site, and make a token. Write `cli_id: TOKEN` in DIR/.popcorn.yaml, in a "
        "new folder, and run popcorn with HOME=DIR. That keeps it apart from your GPU MODE login."
    )


def _uploaded(request: HttpRequest) -> Entry:
    if (upload := request.FILES.get("file")) is None:
        raise UsageError("Send the entry as the part `file` of a multipart form.")
    if upload.size > limits.SOURCE_BYTES:
        raise source_too_large()
    return Entry.from_bytes(
        upload.read(), upload.name, LONE_FILES.get(PurePath(upload.name).suffix, MAIN_FILE)
    )


def _enqueue(viewer: Viewer, board: str, entry: Entry, options: Options) -> Job:
    kind: JobKind = "submit" if options.mode == "leaderboard" else "evaluate"
    return enqueue(viewer, JobRequest(kind=kind, problem=board, entry=entry, options=options))[0]


def _gpus() -> list[str]:
    """The GPUs' names, in a form that can be part of a URL's path."""
    return sorted(
        {_gpu_name(it.device) for it in RunningQueue.current.machines.present.values() if it.device}
    )


def _gpu_name(device: str) -> str:
    return re.sub(r"[^\w.-]+", "_", device.removeprefix("NVIDIA ")).strip("_")


def _queue(status: JobStatus) -> dict[str, Any] | None:
    return (
        {"runner": "kh", "gpu": next(iter(_gpus()), None), "queued_jobs": status.place}
        if status.place
        else None
    )


def _summary(job: Job) -> dict[str, Any]:
    return {
        "id": job.pk,
        "leaderboard_name": job.problem,
        "file_name": job.file_name,
        "submission_time": timestamp(job.arrived_at),
        "done": job.state not in UNFINISHED,
    }


def _error(status: JobStatus) -> str | None:
    """A failure is reported as the job's error, since the client prints no message from a run."""
    if status.state == State.CANCELLED:
        return "It was cancelled."
    if (result := status.result) and not result.accepted:
        return printable(f"{result.verdict}: {result.message}\n{result.detail}".strip())
    return status.error


def _runs(job: Job, result: Result) -> list[dict[str, Any]]:
    """KernelBot runs a ranked entry in public and then in secret. Here one run is both."""
    tests = [case for case in result.cases if case.kind == "test"]
    timed = [case for case in result.cases if case.timing]
    times = {"start_time": timestamp(job.arrived_at), "end_time": timestamp(job.finished_at)}
    shared = times | {"runner": _gpu_name(result.environment.device), "passed": result.accepted}
    report = {"check": "pass" if result.accepted else "fail"}
    public = shared | {"secret": False, "score": None}
    runs = [public | {"mode": "test", "result": report | _numbered("test", tests)}]
    if result.mode != "test":
        score = None if result.mode == "leaderboard" else _seconds(result.score_us)
        runs += [
            public | {"mode": "benchmark", "score": score, "result": report | _numbered("benchmark", timed)}
        ]
    if result.mode == "leaderboard":
        ranked = shared | {"mode": "leaderboard", "score": _seconds(result.score_us)}
        runs += [ranked | {"secret": False}, ranked | {"secret": True}]
    return runs


def _numbered(kind: str, cases: list[CaseResult]) -> dict[str, Any]:
    """Flat keys, and times in nanoseconds."""
    fields: dict[str, Any] = {f"{kind}-count": len(cases)}
    for number, case in enumerate(cases):
        own: dict[str, Any] = {"spec": case.label, "status": "pass" if case.passed else "fail"}
        if timing := case.timing:
            low_us, high_us = timing.interval_us
            own |= {
                "runs": len(timing.samples_us),
                "mean": 1e3 * timing.median_us,
                "err": 500 * (high_us - low_us),
            }
            own |= {"best": 1e3 * min(timing.samples_us), "worst": 1e3 * max(timing.samples_us)}
        fields |= {f"{kind}.{number}.{key}": value for key, value in own.items()}
    return fields


def _seconds(time_us: float | None) -> float | None:
    # Round, because the client prints every digit.
    return time_us and round(time_us / 1e6, 12)


def _event(name: str, **data: Any) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"


def _events(viewer: Viewer, job: Job, why_plain: str | None) -> Iterator[str]:
    try:
        status = yield from _steps(viewer, job.pk)
        if job.tool and status.result and status.result.verdict is Verdict.UNSUPPORTED:
            plain, why_plain = _enqueue(viewer, job.problem, job.entry, _PLAIN_PROFILE), status.result.message
            status = yield from _steps(viewer, plain.pk)
    except Refused as refusal:
        yield _event("error", detail=str(refusal))
        return
    if (error := _error(status)) or not status.result:
        yield _event("error", detail=error)
        return
    if why_plain:
        yield _event("status", message=f"This profile has no hardware counters. {printable(why_plain)}")
    yield _profile_event(status.result, viewer.ncu_rep(status.id))


def _steps(viewer: Viewer, job_id: int) -> Generator[str, None, JobStatus]:
    status = viewer.status(viewer.job(job_id))
    while not status.finished:
        doing = status.progress.text if status.progress else status.state
        lend_connection()
        yield _event("status", message=f"Job {job_id}: {doing}")
        status = following.await_status(viewer, job_id, LONGEST_WAIT_S, status.version)
    return status


def _profile_event(result: Result, ncu_rep: bytes | None) -> str:
    """The client prints `reports` and each run's `stdout`, and saves each `trace` as a zip file."""
    reports = {
        case.label: {"time_us": case.timing.median_us, "kernels": encode(case.timing.kernels)}
        for case in result.cases
        if case.timing
    }
    profile = {"profiler": "Nsight Compute" if result.counters else "kernel-harness"}
    if ncu_rep:
        with zipfile.ZipFile(zipped := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("profile.ncu-rep", ncu_rep)
        profile["trace"] = base64.b64encode(zipped.getvalue()).decode()
    run = {"profile": profile, "run": {"stdout": printable(result.feedback())}}
    return _event("result", status="success", reports=reports, results=[{"runs": {"profile": run}}])


urlpatterns = [
    route("leaderboards", GET=leaderboards),
    route("gpus/<str:board>", GET=gpus),
    route("submission/<str:board>/<str:gpu>/<str:mode>", POST=submit),
    route("user/submissions", GET=submissions),
    route("user/submissions/<int:job_id>", GET=submission, DELETE=delete),
    route("auth/init", GET=register),
    route("user/join", POST=register),
]
last_urlpatterns = [route("<str:board>/<str:gpu>/profile", POST=profile)]
"""This pattern matches almost any path, so it must come after the pages' routes."""
