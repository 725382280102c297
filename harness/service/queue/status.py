"""A job's row as a JobStatus, with nothing left out. `Viewer.status` is what a route may show."""

import hashlib
import json

from django.db.models import Q

from harness.core.codec import decode
from harness.core.comparison import Comparison
from harness.core.compilation import CompileReport
from harness.core.result import Result
from harness.core.tasks import Progress
from harness.core.timestamps import timestamp
from harness.core.wire import JobStatus
from harness.service.models import Job, State
from harness.service.queue.activity import activity


def job_status(job: Job, *, with_answer: bool = True) -> JobStatus:
    place = _place(job) if job.state == State.WAITING else None
    progress = activity.progress.get(job.pk) if job.state == State.RUNNING else None
    answer = json.loads(job.answer_json or "null") if with_answer and job.state == State.DONE else None
    changing = ascii((job.public_state, place, progress, job.notices))
    return JobStatus(
        id=job.pk,
        kind=job.kind,
        state=job.public_state,
        problem=job.problem,
        name=job.name or None,
        arrived_at=timestamp(job.arrived_at),
        version=hashlib.sha256(changing.encode()).hexdigest()[:12],
        place=place,
        progress=progress,
        notices=decode(tuple[Progress, ...], job.notices),
        result=decode(Result, answer) if answer and job.kind in ("evaluate", "submit") else None,
        report=decode(CompileReport, answer) if answer and job.kind == "compile" else None,
        comparison=decode(Comparison, answer) if answer and job.kind == "compare" else None,
        notes=tuple(it.text for it in job.typed_notes),
        error=job.error or None,
    )


def _place(job: Job) -> int:
    ahead = Q(turn__lt=job.turn) | Q(turn=job.turn, pk__lt=job.pk)
    return 1 + Job.objects.filter(ahead, state=State.WAITING).count()
