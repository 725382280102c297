"""What the database holds: accounts and the queue. Records and sources are files in the workspace."""

import functools
import secrets
from typing import Any

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone

from harness.contest.store.names import checked_name, folded
from harness.contest.submit import Note
from harness.core.codec import from_json
from harness.core.entry import Entry
from harness.core.errors import UsageError
from harness.core.verdict import Verdict
from harness.core.wire import JobRequest, JobState


def new_code() -> str:
    return secrets.token_hex(10)


def validate_name(name: str) -> None:
    try:
        checked_name(name, "name")
    except UsageError as error:
        raise ValidationError(str(error)) from None


class Team(models.Model):
    """The author of its members' entries. Records store its name, so the name never changes."""

    name = models.CharField(max_length=64, validators=[validate_name])
    folded_name = models.TextField(unique=True, editable=False)
    join_code = models.CharField(max_length=40, unique=True, default=new_code)

    def __str__(self) -> str:
        return self.name

    def save(self, **options: Any) -> None:
        self.folded_name = folded(self.name)
        super().save(**options)

    def standing_submissions(self) -> models.QuerySet:
        """The team's submissions that were accepted, or that may yet be."""
        submissions = self.jobs.filter(kind="submit", verdict__in=("", Verdict.ACCEPTED))
        return submissions.exclude(state=State.CANCELLED)

    def renew_join_code(self) -> None:
        self.join_code = new_code()
        self.save(update_fields=["join_code"])


class Account(AbstractBaseUser):
    username = models.CharField("name", max_length=64, unique=True, validators=[validate_name])
    team = models.ForeignKey(Team, models.PROTECT, related_name="members")
    is_organiser = models.BooleanField(
        "organiser", default=False, help_text="Sees everything, and can run any code on the judging machines."
    )
    is_trainer = models.BooleanField("trainer", default=False, db_default=False, editable=False)
    """A program's account. It evaluates on problems of its own, and can neither sign in nor submit."""
    ban_reason = models.CharField(max_length=300, blank=True, help_text="Banned, unless this is empty.")
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    objects = BaseUserManager()
    USERNAME_FIELD = "username"

    @property
    def is_trusted(self) -> bool:
        """It may send a problem's code, and has none of an entrant's limits."""
        return self.is_organiser or self.is_trainer

    # Django's sign-in and admin pages use these.
    @property
    def is_active(self) -> bool:
        return not self.ban_reason

    @property
    def is_staff(self) -> bool:
        return self.is_organiser

    def has_perm(self, permission: str, subject: object = None) -> bool:
        return self.is_organiser

    def has_module_perms(self, app: str) -> bool:
        return self.is_organiser


class Token(models.Model):
    account = models.ForeignKey(Account, models.CASCADE, related_name="tokens")
    label = models.CharField(max_length=64, blank=True)
    sha256 = models.CharField(max_length=64, unique=True, editable=False)
    signs_in = models.BooleanField(default=False)
    """True for a token from `kh token`. Others work only on the API, so a leaked one cannot create more."""
    created_at = models.DateTimeField(default=timezone.now)
    revoked_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return f"Token {self.pk} of {self.account}"

    def revoke(self) -> None:
        self.revoked_at = self.revoked_at or timezone.now()
        self.save(update_fields=["revoked_at"])
        if self.signs_in and not self.account.has_usable_password():
            # This stores a new random password value, which ends the sessions that the token signed in.
            self.account.set_unusable_password()
            self.account.save(update_fields=["password"])


class Invitation(models.Model):
    code = models.CharField(max_length=40, unique=True, default=new_code, editable=False)
    note = models.CharField(max_length=300, blank=True, help_text="Who it is for.")
    uses_left = models.PositiveIntegerField(default=1)

    def __str__(self) -> str:
        return self.note or f"Invitation {self.pk}"


class Machine(models.Model):
    """A GPU of this computer, or a worker of the cluster."""

    name = models.CharField(max_length=200, unique=True)
    device = models.CharField(max_length=200, blank=True)
    trouble = models.TextField(blank=True, help_text="Why it takes no jobs.")
    paused = models.BooleanField(default=False, help_text="Finish its jobs, and give it no more.")

    def __str__(self) -> str:
        return self.name


class State(models.TextChoices):
    WAITING = "waiting"
    RUNNING = "running"
    STORING = "storing"
    """Its verdict is final, and its files are yet to be written."""
    DONE = "done"
    CANCELLED = "cancelled"


UNFINISHED = (State.WAITING, State.RUNNING, State.STORING)
LARGE_COLUMNS = ("answer_json", "request_json")


class Job(models.Model):
    account = models.ForeignKey(Account, models.PROTECT, related_name="jobs")
    team = models.ForeignKey(Team, models.PROTECT, related_name="jobs")
    kind = models.CharField(max_length=16)
    mode = models.CharField(max_length=16)
    tool = models.CharField(max_length=16, blank=True, db_default="")
    """The option `counters` or `sanitize`, if it has one. Such a job holds the GPU for long."""
    is_check = models.BooleanField(db_default=False)
    """Whether its task is a quick check, and so may take a spare place."""
    problem = models.TextField()
    name = models.CharField(max_length=100, blank=True)
    file_name = models.CharField(max_length=100, blank=True)
    state = models.CharField(max_length=16, choices=State, default=State.WAITING)
    turn = models.BigIntegerField()
    """The job's round in the round-robin between teams. Lower rounds run first, with one job per team."""
    key = models.CharField(max_length=100, null=True)
    source_sha256 = models.CharField(max_length=64)
    arrived_at = models.DateTimeField()
    submitted_at = models.DateTimeField()
    """The time that is compared with the deadline and the freeze. A rejudging keeps the original job's."""
    finished_at = models.DateTimeField(null=True)
    reason = models.CharField(max_length=300, blank=True)
    """Why an organiser had it judged again. Empty for a job that its team sent."""
    machine = models.CharField(max_length=200, blank=True)
    starts = models.PositiveIntegerField(default=0)
    failed_on = models.JSONField(default=list)
    """The machine's name for each attempt that failed through no fault of the entry."""
    verdict = models.CharField(max_length=32, blank=True)
    score_us = models.FloatField(null=True)
    outline_sha256 = models.CharField(max_length=64, blank=True, db_index=True)
    copy_of = models.ForeignKey("self", models.SET_NULL, null=True, related_name="copies")
    notices = models.JSONField(default=list)
    notes = models.JSONField(default=list)
    error = models.TextField(blank=True)
    # These are text, because PostgreSQL's JSON refuses a NUL or a lone surrogate, and a log may hold either.
    answer_json = models.TextField(blank=True)
    request_json = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["account", "key"], name="one_job_for_a_key")]
        indexes = [
            models.Index(fields=["state", "turn", "id"]),
            models.Index(fields=["turn", "starts"]),
            models.Index(fields=["team", "turn"]),
            models.Index(fields=["team", "state"]),
            models.Index(fields=["team", "arrived_at"]),
            models.Index(fields=["team", "name"]),
        ]

    def __str__(self) -> str:
        return f"Job {self.pk} of {self.team}"

    @functools.cached_property
    def request(self) -> JobRequest:
        return from_json(JobRequest, self.request_json)

    @property
    def entry(self) -> Entry:
        return self.request.entry

    @property
    def typed_notes(self) -> list[Note]:
        """Release 0.2 stored a note's text without its kind."""
        return [Note("receipt", it) if isinstance(it, str) else Note(*it) for it in self.notes]

    @property
    def public_state(self) -> JobState:
        return "running" if self.state == State.STORING else self.state


class CounterReport(models.Model):
    """Nsight Compute's file. It has a table of its own, since it is large and only a download reads it."""

    job = models.OneToOneField(Job, models.CASCADE, primary_key=True)
    ncu_rep = models.BinaryField()
