"""Writing judged submissions into the workspace.

A verdict is committed to the database first, and the job is done only once its files are written. Writing
them twice gives the same files, so after a kill at any point the clerk simply starts over.
"""

import datetime
import logging
import time

from django.contrib.sessions.backends.db import SessionStore
from django.utils import timezone

from harness.contest.submit import (
    NOT_STORED,
    NOTHING_STORED,
    Note,
    Submission,
    Submitted,
    save_record,
    standing,
    store,
)
from harness.core.codec import from_json
from harness.core.errors import HarnessError, UsageError
from harness.core.problem import Problem
from harness.core.result import Result
from harness.core.timestamps import timestamp
from harness.service.contest import boards, contest, public_snapshot
from harness.service.models import Job, State
from harness.service.queue.activity import activity
from harness.service.queue.copies import outline_sha256
from harness.service.queue.offload import offloaded
from harness.service.queue.stale import StaleEntries

_TIDY_EVERY_S = 3600.0
# The boards are ranked once for a batch, and none of its jobs is done before that.
_LONGEST_BATCH_S = 1.0
_log = logging.getLogger(__name__)


class Clerk:
    def __init__(self) -> None:
        self._tidy_at, self._stale = 0.0, StaleEntries()

    def work(self) -> None:
        """A job whose files cannot be written, as on a full disk, waits, and holds up no other."""
        written: dict[Job, Submitted | None] = {}
        # Loading a whole backlog's rows would use up the batch's time, and the backlog would only grow.
        judged = Job.objects.filter(state=State.STORING).order_by("submitted_at", "pk")
        job_ids = list(judged.values_list("pk", flat=True))
        trouble, started = None, time.monotonic()
        for job in (judged.select_related("team", "account").get(pk=it) for it in job_ids):
            try:
                if problem := contest().problems.called(str(job.request.problem), job.request.variant):
                    written[job] = _write(job, problem)
            except UsageError as error:
                job.error, written[job] = f"{error} {NOT_STORED}", None
            except Exception as error:
                trouble = error
            if written and time.monotonic() - started > _LONGEST_BATCH_S:
                activity.to_store.set()
                break
        try:
            if any(stored and (stored.record or stored.source) for stored in written.values()):
                boards().catch_up()
        except HarnessError as error:
            _log.error("The boards are not being updated. %s", error)
        for job, stored in written.items():
            _finish(job, stored)
        self._stale.queue()
        if trouble:
            raise trouble
        self._tidy()

    def _tidy(self) -> None:
        if time.monotonic() >= self._tidy_at and not contest().mistakes:
            self._tidy_at = time.monotonic() + _TIDY_EVERY_S
            oldest = timezone.now() - datetime.timedelta(days=min(contest().hosting.keep_runs_days, 100_000))
            Job.objects.filter(finished_at__lt=oldest).exclude(kind="submit").only("pk").delete()
            SessionStore.clear_expired()


def _write(job: Job, problem: Problem) -> Submitted:
    result = from_json(Result, job.answer_json)
    own = job.account.jobs.filter(team=job.team, name=job.name, kind="submit", problem=job.problem)
    sent = Submission(
        problem,
        job.entry,
        job.team.name,
        job.name,
        timestamp(job.submitted_at),
        trial=job.account.is_organiser,
        job=job.pk,
        own_sources=set(own.values_list("source_sha256", flat=True)),
    )
    if result.accepted:
        stored = store(boards(), sent, result)
        job.outline_sha256 = offloaded(outline_sha256)(job.entry)
        return stored
    # When a stored entry fails its rejudging, the record of that takes it off the board.
    if job.reason and result.verdict.exit_status == 1 and (device := _device_of_record(job)):
        record = save_record(contest(), sent, result, device)
        return Submitted(result, (Note("receipt", f"Recorded {record}"),), record=record)
    return Submitted(result, (NOTHING_STORED,))


def _device_of_record(job: Job) -> str | None:
    runs, identity = boards().read(job.problem)[0], (job.team.name, job.source_sha256)
    return next((run.device for run in runs if (run.author, run.source_sha256) == identity), None)


def _finish(job: Job, stored: Submitted | None) -> None:
    if stored:
        notes = (*stored.notes, *standing(public_snapshot().leaderboard, stored))
        job.notes = [(kind, text.replace(f"{contest().root}/", "")) for kind, text in notes]
        job.name = stored.name or job.name
    if job.outline_sha256:
        _note_copies(job)
    job.state = State.DONE
    job.save(update_fields=["state", "name", "notes", "error", "outline_sha256", "copy_of"])
    activity.changed(job.pk)


def _note_copies(job: Job) -> None:
    """Whichever arrived later is the copy, in whatever order they were judged."""
    alike = Job.objects.filter(outline_sha256=job.outline_sha256, problem=job.problem)
    own = job.submitted_at, job.pk, job.team_id
    earliest = alike.order_by("submitted_at", "pk").values_list("submitted_at", "pk", "team")[:1]
    _, first_id, first_team = min([own, *earliest])
    job.copy_of_id = None if first_team == job.team_id else first_id
    if job.copy_of_id or (first_id == job.pk and alike.exclude(team=first_team).update(copy_of=first_id)):
        _log.warning("Another team has sent a copy of job %d. See /admin/service/job/.", first_id)
