"""Taking a job: its limits, its turn, and the row that makes it durable."""

import collections
import datetime
import itertools
import math
import threading
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import PurePath

from django.db.models import QuerySet
from django.utils import timezone

from harness.contest.store.names import folded
from harness.core import figures
from harness.core.codec import encode, to_json
from harness.core.errors import UsageError
from harness.core.tasks import Progress, is_quick_check
from harness.core.text import printable
from harness.core.wire import JobRequest
from harness.service.access import Viewer
from harness.service.contest import boards
from harness.service.models import LARGE_COLUMNS, UNFINISHED, Job, State
from harness.service.queue.activity import activity
from harness.service.queue.attempt import task_of
from harness.service.queue.vetting import vetted
from harness.service.redaction import OUR_FAULTS
from harness.service.refusals import Refused

_HOUR = datetime.timedelta(hours=1)
# One server has a workspace to itself, so a team's lock makes a count and the job that it allows one step.
_admitting: dict[int, threading.Lock] = collections.defaultdict(threading.Lock)


def enqueue(viewer: Viewer, request: JobRequest, label: str = "") -> tuple[Job, bool]:
    """The job, and whether it is new. `label` is what another project's client calls it."""
    account = viewer.require_account()
    request, problem = vetted(viewer, request)
    text, arrived_at = to_json(request), datetime.datetime.fromisoformat(viewer.moment)
    job = Job(
        account=account,
        team=account.team,
        kind=request.kind,
        mode=request.options.mode,
        tool="counters" if request.options.counters else "sanitize" if request.options.sanitize else "",
        is_check=is_quick_check(task_of(request, problem)),
        problem=printable(problem.name),
        name=request.name or label,
        file_name=PurePath(request.entry.path).name[:100],
        key=request.key,
        source_sha256=request.entry.sha256,
        arrived_at=arrived_at,
        submitted_at=arrived_at,
        request_json=text,
    )
    with _admitting[job.team_id]:
        if job.key and (earlier := account.jobs.filter(key=job.key).defer(*LARGE_COLUMNS).first()):
            # The texts may differ, since an earlier release stored fewer fields.
            if earlier.request != job.request:
                used = f"This key was already used for job {earlier.pk}, with a different request."
                raise Refused(HTTPStatus.CONFLICT, used)
            return earlier, False
        if not viewer.is_trusted:
            _hold_limits(viewer, job)
        if job.kind == "submit":
            _settle_name(viewer, job)
        job.turn = _next_turn(account.team.jobs.filter(reason=""))
        job.save()
    activity.to_judge.set()
    return job, True


def rejudge(submissions: Iterable[Job], reason: str) -> int:
    """Repeats each source once. Together they take turns as one more team would. Returns how many."""
    repeated = set()
    for job in submissions:
        identity = (job.team_id, job.problem, job.name, job.source_sha256)
        if job.kind != "submit" or job.state == State.CANCELLED or identity in repeated:
            continue
        repeated.add(identity)
        kept = ("account_id", "team_id", "kind", "mode", "problem", "name", "file_name", "submitted_at")
        kept += ("source_sha256", "request_json")  # type: ignore[assignment]
        notice = Progress(f"Job {job.pk} is judged again: {reason}", kind="note")
        with _admitting[job.team_id]:
            Job.objects.create(
                **{name: getattr(job, name) for name in kept},
                reason=reason,
                notices=encode([notice]),
                arrived_at=timezone.now(),
                turn=_next_turn(Job.objects.exclude(reason="")),
            )
        activity.to_judge.set()
    return len(repeated)


def _next_turn(own_jobs: QuerySet) -> int:
    """A team that has been away joins the turn that is being served, so it waits for no one's backlog."""

    def last_turn(jobs: QuerySet) -> int:
        return jobs.order_by("-turn").values_list("turn", flat=True).first() or 0

    own = own_jobs.exclude(state=State.CANCELLED, starts=0)
    return max(last_turn(Job.objects.filter(starts__gt=0)), last_turn(own) + 1)


def _hold_limits(viewer: Viewer, job: Job) -> None:
    hosting, sent = viewer.hosting, job.team.jobs.filter(reason="")
    if sent.filter(state__in=UNFINISHED).count() >= hosting.unfinished_jobs:
        too_many = f"A team may have {hosting.unfinished_jobs} unfinished jobs. Wait for one, or cancel one."
        raise Refused(HTTPStatus.TOO_MANY_REQUESTS, too_many, 5)
    recent = sent.filter(arrived_at__gt=job.arrived_at - _HOUR).exclude(verdict__in=OUR_FAULTS)
    # Whatever meets hidden cases counts as a submission.
    if job.mode == "leaderboard":
        _hold_hourly(job, recent.filter(mode="leaderboard"), hosting.submissions_per_hour, "submission")
    elif not job.tool:
        _hold_hourly(job, recent.filter(tool="").exclude(mode="leaderboard"), hosting.runs_per_hour, "run")
    if job.tool:
        _hold_hourly(job, recent.exclude(tool=""), hosting.counters_per_hour, "counters or sanitizer run")


def _hold_hourly(job: Job, recent: QuerySet, most: int, what: str) -> None:
    for oldest in recent.order_by("-arrived_at").values_list("arrived_at", flat=True)[most - 1 : most]:
        wait_s = (oldest + _HOUR - job.arrived_at).total_seconds()
        minutes = figures.counted(math.ceil(wait_s / 60), "minute")
        too_many = f"The limit is {figures.counted(most, what)} an hour for a team. Try again in {minutes}."
        raise Refused(HTTPStatus.TOO_MANY_REQUESTS, too_many, wait_s)


def _settle_name(viewer: Viewer, job: Job) -> None:
    """Gives a submission a new name if it has none, and refuses one that it may not take."""
    standing = job.team.standing_submissions().filter(problem=job.problem)
    names = set(standing.values_list("name", flat=True))
    # The store may have entries that came by another way, and the queue some that are not yet stored.
    stored = {name: it for (by, name), it in boards().sources(job.problem).items() if by == job.team.name}
    if not job.name:
        taken = set(map(folded, (*names, *stored)))
        job.name = next(it for number in itertools.count(1) if (it := f"entry-{number}") not in taken)
    for name in (*names, *stored):
        if name != job.name and folded(name) == folded(job.name):
            raise UsageError(
                f"The name '{job.name}' looks like your '{name}'. Use that spelling, or another name."
            )
    if not viewer.competition.is_late(viewer.moment):
        return
    passed = f"The deadline, {figures.moment(str(viewer.competition.deadline))}, has passed"
    rivals = {stored[job.name]} if job.name in stored else set()
    rivals |= set(
        standing.filter(name=job.name, state__in=UNFINISHED).values_list("source_sha256", flat=True)
    )
    if rivals - {job.source_sha256}:
        raise UsageError(f"{passed}, and a late entry cannot replace '{job.name}'. Give it another name.")
    job.notices = encode([Progress(f"{passed}. A new entry is shown, but not ranked.", kind="warning")])
