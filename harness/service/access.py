"""Who may see what. Routes read the workspace and the jobs only through a Viewer."""

import dataclasses
from http import HTTPStatus

from django.db.models import Q, QuerySet

from harness.contest.board.index import Snapshot
from harness.contest.board.rows import Row
from harness.contest.board.shapes import full_record
from harness.contest.store.record import Record
from harness.core import figures
from harness.core.options import AS_WRITTEN, Variant
from harness.core.problem import Problem
from harness.core.text import did_you_mean, printable
from harness.core.timestamps import now
from harness.core.wire import JobStatus
from harness.service import redaction
from harness.service.contest import boards, contest
from harness.service.models import LARGE_COLUMNS, Account, CounterReport, Job, Team
from harness.service.queue.status import job_status
from harness.service.refusals import Refused


def public_problems(snapshot: Snapshot) -> dict[str, Problem]:
    return snapshot.cached(
        "public problems",
        lambda: {name: redaction.public_problem(it) for name, it in snapshot.problems.items()},
    )


class Viewer:
    """One request's account, at the moment that the request arrived."""

    def __init__(self, account: Account | None) -> None:
        self.account, self.moment = account, now()
        self.contest = contest()
        self.competition, self.hosting = self.contest.competition, self.contest.hosting

    @property
    def team(self) -> Team | None:
        return self.account.team if self.account else None

    @property
    def is_organiser(self) -> bool:
        return bool(self.account and self.account.is_organiser)

    @property
    def is_trusted(self) -> bool:
        return bool(self.account and self.account.is_trusted)

    @property
    def has_started(self) -> bool:
        return self.is_organiser or self.contest.has_started(self.moment)

    @property
    def is_frozen(self) -> bool:
        return not self.is_organiser and self.contest.is_frozen(self.moment)

    def require_account(self) -> Account:
        if self.account is None:
            raise Refused(HTTPStatus.UNAUTHORIZED, "This needs a token. Make one on your account's page.")
        return self.account

    def require_start(self) -> None:
        if not self.has_started:
            start = figures.moment(str(self.competition.start))
            raise Refused(HTTPStatus.FORBIDDEN, f"The contest has not started. It starts at {start}.")

    def snapshot(self) -> Snapshot:
        self.require_start()
        return boards().snapshot(frozen=self.is_frozen)

    def problems(self) -> dict[str, Problem]:
        return public_problems(self.snapshot())

    def problem(self, name: str, variant: Variant = AS_WRITTEN) -> Problem:
        known = self.problems()
        if (problem := self.contest.problems.called(name, variant)) is None:
            name = printable(name[:200])
            unknown = f"There is no problem '{name}'.{did_you_mean(name, known)} `kh list` shows them all."
            raise Refused(HTTPStatus.NOT_FOUND, unknown)
        return redaction.public_problem(problem)

    def record(self, row: Row) -> Record | None:
        """None if this viewer may not read its source. `row` must come from this viewer's leaderboard."""
        if self.is_organiser:
            return full_record(row.latest.path)
        if self.contest.is_over(self.moment) or (self.team and self.team.name == row.author):
            return dataclasses.replace(redaction.public_result(full_record(row.latest.path)), origin=None)
        return None

    def jobs(self) -> QuerySet:
        """The team's jobs, and those that the account sent before it joined the team."""
        account = self.require_account()
        own = Job.objects.filter(Q(team=account.team) | Q(account=account))
        return own.defer(*LARGE_COLUMNS).order_by("-id")

    def job(self, job_id: int) -> Job:
        """Another team's job gets the same 404 as a job that does not exist."""
        account = self.require_account()
        # Every poll comes here, and building the query of `jobs` would cost more than running it.
        for job in Job.objects.defer(*LARGE_COLUMNS).filter(pk=job_id):
            if self.is_organiser or job.team_id == account.team_id or job.account_id == account.pk:
                return job
        raise Refused(HTTPStatus.NOT_FOUND, f"Your team has no job {job_id}.")

    def ncu_rep(self, job_id: int) -> bytes | None:
        reports = CounterReport.objects.filter(job=self.job(job_id))
        return next(map(bytes, reports.values_list("ncu_rep", flat=True)), None)

    def status(self, job: Job, *, with_answer: bool = True) -> JobStatus:
        status = job_status(job, with_answer=with_answer)
        # A trainer that sent the problem itself already knows everything in it, so nothing is redacted.
        if self.is_organiser or (self.is_trusted and isinstance(job.request.problem, Problem)):
            return status
        return dataclasses.replace(
            status,
            result=status.result and redaction.public_result(status.result, job.request.options.seed),
            report=status.report and redaction.public_report(status.report),
            error=status.error and status.error.partition("\n")[0],
        )
