"""A job in the scheduler's hands, with its row kept up to date, until its verdict."""

import contextlib
import dataclasses
import logging
import threading
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from harness.core.codec import encode, to_json
from harness.core.errors import HarnessError
from harness.core.options import Variant
from harness.core.problem import Problem
from harness.core.result import Result
from harness.core.tasks import Compare, Compile, EntryTask, Evaluate, Progress
from harness.core.text import printable
from harness.core.verdict import Verdict
from harness.core.wire import JobRequest
from harness.run.cancellation import Cancelled
from harness.run.evaluation import unjudged
from harness.run.scheduler import Fault, Machine, Outcome, Ticket
from harness.service.connections import lend_connection
from harness.service.contest import contest
from harness.service.models import CounterReport, Job, State
from harness.service.queue.activity import activity
from harness.service.queue.machines import Machines
from harness.service.redaction import OUR_FAULTS, public_step

_MOST_NOTICES = 20
_log = logging.getLogger(__name__)
_held: dict[str, tuple[str, Variant]] = {}


def held_problems() -> list[str]:
    """Those whose jobs wait, because the problem is broken or missing."""
    for name, asked in list(_held.items()):
        if _sound_problem(*asked):
            _held.pop(name, None)
    return list(_held)


def _sound_problem(asked: str | Problem, variant: Variant) -> Problem | None:
    if isinstance(asked, Problem):
        return asked
    problems = contest().problems
    with contextlib.suppress(HarnessError):
        problem = problems.called(asked)
        return problems.called(asked, variant) if problem and problem.name not in problems.broken else None
    return None


def attempt(job: Job, machines: Machines, arrived: threading.Event) -> None:
    """Sets `arrived` once the scheduler has the job. One that gets no verdict goes back to the queue."""
    request = job.request
    if (problem := _sound_problem(request.problem, request.variant)) is None:
        _log.warning("The jobs for %a wait, since that problem is broken or missing.", job.problem)
        _held[job.problem] = str(request.problem), request.variant
        return None
    try:
        task = task_of(request, problem, machines.require_sandbox)
    except Exception as error:
        return _finish(job, error)
    answer = machines.scheduler.serve(_JobTicket(job, task, machines, arrived)).answer
    # A submission is marked by the problem as it is at the end, not by one that was edited meanwhile.
    is_outdated = job.kind == "submit" and _sound_problem(request.problem, request.variant) != problem
    return None if activity.is_closing or is_outdated else _finish(job, answer)


def task_of(request: JobRequest, problem: Problem, require_sandbox: bool = False) -> EntryTask[Any]:
    options = dataclasses.replace(
        request.options, require_sandbox=request.options.require_sandbox or require_sandbox
    )
    if isinstance(request.problem, str):
        options = contest().competition.rules.applied_to(options, keep_choices=request.kind != "submit")
    limit_s = contest().hosting.job_timeout_s
    if request.kind == "compile":
        return Compile(problem, request.entry, options, request.arch, request.emit, total_timeout_s=limit_s)
    if request.rival:
        return Compare(problem, request.entry, options, request.rival, total_timeout_s=limit_s)
    return Evaluate(problem, request.entry, options, total_timeout_s=limit_s)


def _row(job: Job) -> QuerySet:
    """Every write goes through this, so that a job that was cancelled meanwhile gets no verdict."""
    return Job.objects.filter(pk=job.pk, state__in=(State.WAITING, State.RUNNING))


class _JobTicket(Ticket):
    def __init__(self, job: Job, task: EntryTask[Any], machines: Machines, arrived: threading.Event) -> None:
        super().__init__(task, lambda step: self._report(step, task.problem))
        self._job, self._machines, self._arrived = job, machines, arrived
        self.starts, self.failed_on = job.starts, job.failed_on

    def may_use(self, machine: Machine) -> bool:
        return self._machines.takes_jobs(machine)

    def on_wait(self) -> None:
        self._update(state=State.WAITING)

    def on_start(self, machine: Machine) -> None:
        self._update(state=State.RUNNING, machine=machine.name, starts=self.starts, failed_on=self.failed_on)

    def diagnose(self, machine: Machine, outcome: Outcome) -> Fault | None:
        job, machines, failure = self._job, self._machines, outcome.failure
        health = machines.present.get(machine.name)
        if activity.is_closing or outcome.fault in (Fault.LOST_GPU, Fault.LOST_WORKER):
            return None
        # A judge that was killed looks like a problem that crashed. One that a caller sent is likely to have.
        our_faults = (Verdict.HARNESS_ERROR,) if isinstance(job.request.problem, Problem) else OUR_FAULTS
        if failure is None or failure.verdict not in our_faults:
            if health:
                machines.note_success(health)
            return None
        _log.warning("Job %d failed on %s: %s", job.pk, machine.name, printable(failure.message))
        if not (health and machines.passes_test(health)):
            return Fault.BROKEN_MACHINE
        # A comparison fails in this way when either entry does.
        if job.kind == "compare":
            return None
        if failure.verdict is Verdict.HARNESS_ERROR:
            machines.note_failure(health, job.pk, failure.message)
        return Fault.UNEXPLAINED

    def _update(self, **columns: Any) -> None:
        self._arrived.set()
        if activity.is_closing or not _row(self._job).update(**columns):
            raise Cancelled
        lend_connection()
        activity.changed(self._job.pk, only_progress=True)

    def _report(self, step: Progress, problem: Problem) -> None:
        job = self._job
        if (shown := public_step(step, problem) if job.mode == "leaderboard" else step) is None:
            return
        shown = dataclasses.replace(shown, text=printable(shown.text, 1000))
        if shown.kind == "step":
            activity.progress[job.pk] = shown
        elif len(job.notices) < _MOST_NOTICES:
            job.notices.append(encode(shown))
            _row(job).update(notices=job.notices)
            lend_connection()
        activity.changed(job.pk, only_progress=True)


def _finish(job: Job, answer: Any) -> None:
    request, ncu_rep = job.request, b""
    if isinstance(answer, Result) and answer.counters:
        ncu_rep = answer.counters.report
        answer = dataclasses.replace(answer, counters=dataclasses.replace(answer.counters, report=b""))
    if isinstance(answer, Exception) and job.kind in ("evaluate", "submit"):
        answer = unjudged(answer, job.problem, request.entry, request.options)
    if isinstance(answer, Exception):
        # An entrant is shown the first line alone.
        words = str(answer) if job.kind == "compare" else f"The entry could not be compiled here.\n{answer}"
        columns: dict[str, Any] = {"error": printable(words, 8000)}
    else:
        columns = {
            "answer_json": to_json(answer),
            "verdict": str(getattr(answer, "verdict", "")),
            "score_us": getattr(answer, "score_us", None),
        }
    state = State.STORING if job.kind == "submit" else State.DONE
    with transaction.atomic():
        if _row(job).update(state=state, finished_at=timezone.now(), **columns) and ncu_rep:
            _keep_report(job, ncu_rep)
    if state == State.STORING:
        activity.to_store.set()


def _keep_report(job: Job, ncu_rep: bytes) -> None:
    """Only the newest are kept, so that however many teams there are, the reports cannot fill the disk."""
    CounterReport.objects.create(job=job, ncu_rep=ncu_rep)
    newest = CounterReport.objects.order_by("-job__finished_at")[: contest().hosting.keep_counter_reports]
    CounterReport.objects.exclude(pk__in=newest.values("pk")).delete()
