"""Writing judged submissions into the workspace.

A verdict is committed to the database first, and the job is done only once its files are written. Writing
them twice gives the same files, so after a kill at any point the clerk simply starts over.
"""

import dataclasses
import datetime
import json
import logging
import os
import time
from pathlib import Path

from django.contrib.sessions.backends.db import SessionStore
from django.utils import timezone

from harness.board.live import Snapshot
from harness.board.render import figures
from harness.schema.codec import decode
from harness.schema.errors import HarnessError, UsageError
from harness.schema.result import Result, Verdict
from harness.schema.timestamps import now, timestamp
from harness.service.contest import contest
from harness.service.models import Job, State
from harness.service.queue.activity import activity
from harness.service.queue.copies import outline_sha256
from harness.store.origins import Origins
from harness.store.workspace import Store

_TIDY_EVERY_S = 3600.0
# The boards are ranked once for a batch, and none of its jobs is done before that.
_LONGEST_BATCH_S = 1.0
_log = logging.getLogger(__name__)


class Clerk:
    def __init__(self) -> None:
        self._root, self._store = contest().root, Store(contest().root)
        self._tidy_at = 0.0

    def work(self) -> None:
        """A job whose files cannot be written, as on a full disk, waits, and holds up no other."""
        written, trouble, started = {}, None, time.monotonic()
        for job in (
            Job.objects.filter(state=State.STORING).select_related("team").order_by("submitted_at", "pk")
        ):
            try:
                written[job] = self._write(job)
            except UsageError as error:
                job.error, written[job] = f"{error} The entry is not stored: submit it again.", None
            except Exception as error:
                trouble = error
            if written and time.monotonic() - started > _LONGEST_BATCH_S:
                activity.to_store.set()
                break
        if recorded := {job.problem for job, record in written.items() if record}:
            self._refresh_boards(recorded)
        for job, record in written.items():
            job.notes += _standing(contest().public_snapshot(), job, record) if record else []
            job.state = State.DONE
            job.save(update_fields=["state", "notes", "error"])
            activity.changed(job.pk)
        if trouble:
            raise trouble
        self._tidy()

    def _write(self, job: Job) -> Path | None:
        """Returns the record's path, if it has one."""
        result, author = decode(Result, json.loads(job.answer_json)), job.team.name
        if not result.accepted:
            # When a stored entry fails its rejudging, the record of that takes it off the board.
            device = _device_of_record(job) if job.reason and result.verdict.exit_status == 1 else None
            if device is None:
                job.notes = ["Nothing was stored."]
                return None
            environment = dataclasses.replace(result.environment, device=result.environment.device or device)
            return self._record(job, dataclasses.replace(result, environment=environment))
        # The record goes first: a new source with no record would take the old one's rank away.
        record = self._record(job, result) if result.score_us is not None else None
        if later := _superseding(job):
            job.notes = [
                f"Job {later} came in later under the name '{job.name}', and has replaced this entry."
            ]
        else:
            try:
                source, _ = self._store.replace_source(job.problem, author, job.name, job.entry)
            except UsageError:
                if record:
                    record.unlink()
                raise
            # A source with no record is dated by its file.
            os.utime(source, (time.time(), job.submitted_at.timestamp()))
            job.notes = [f"Stored {source.relative_to(self._root)}"]
        untimed = "Not recorded: it was not timed, which needs a GPU."
        job.notes.append(f"Recorded {record.relative_to(self._root)}" if record else untimed)
        _note_copies(job)
        return record

    def _record(self, job: Job, result: Result) -> Path:
        request = job.request
        problem = contest().posed(str(request.problem), request.variant)
        return self._store.save_record(
            result,
            job.team.name,
            job.name,
            job.entry,
            submitted_at=timestamp(job.submitted_at),
            origin=Origins(self._root).origin_to_record(problem) if problem else None,
            variant=problem.variant if problem else request.variant,
            unique=f"job{job.pk}",
        )

    def _refresh_boards(self, problems: set[str]) -> None:
        try:
            contest().boards.refresh(only=problems)
        except HarnessError as error:
            _log.error("The boards are not being updated. %s", error)

    def _tidy(self) -> None:
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + _TIDY_EVERY_S
            oldest = timezone.now() - datetime.timedelta(days=min(contest().hosting.keep_runs_days, 100_000))
            Job.objects.filter(finished_at__lt=oldest).exclude(kind="submit").only("pk").delete()
            SessionStore.clear_expired()


def _superseding(job: Job) -> int | None:
    """Jobs can finish out of order, and a name means the last source that was sent under it."""
    stored = job.team.jobs.filter(kind="submit", state=State.DONE, verdict=Verdict.ACCEPTED, error="")
    last = stored.filter(problem=job.problem, name=job.name).order_by("submitted_at", "pk")
    for job_id, submitted_at, source in last.reverse().values_list("pk", "submitted_at", "source_sha256")[:1]:
        if (submitted_at, job_id) > (job.submitted_at, job.pk) and source != job.source_sha256:
            return job_id
    return None


def _device_of_record(job: Job) -> str | None:
    identity = (job.problem, job.team.name, job.source_sha256)
    for board in contest().boards.current().leaderboard.boards:
        if any((board.problem, run.author, run.source_sha256) == identity for run in board.runs):
            return board.device
    return None


def _note_copies(job: Job) -> None:
    """Whichever arrived later is the copy, in whatever order they were judged."""
    job.outline_sha256 = outline_sha256(job.entry)
    Job.objects.filter(pk=job.pk).update(outline_sha256=job.outline_sha256)
    alike = Job.objects.filter(outline_sha256=job.outline_sha256, problem=job.problem)
    first_id, first_team = alike.order_by("submitted_at", "pk").values_list("pk", "team")[0]
    if alike.exclude(team=first_team).exclude(copy_of=first_id).update(copy_of=first_id):
        _log.warning("Another team has sent a copy of job %d. See /admin/service/job/.", first_id)


def _standing(snapshot: Snapshot, job: Job, record: Path) -> list[str]:
    for board in snapshot.leaderboard.boards:
        for row in board.rows if board.problem == job.problem else ():
            if row.latest.path == str(record):
                place = f"Rank {row.rank}" if row.rank else f"Not ranked, as {row.reason}"
                runs = figures.counted(len(row.pool), "run")
                return [f"{place}: {figures.microseconds(row.score_us)} us over {runs} on {board.setting}."]
    is_frozen = contest().competition.is_frozen(now())
    return ["The board is frozen, so its rank is not shown."] if is_frozen else []
