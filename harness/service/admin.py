"""The organiser's pages, at /admin/."""

from collections.abc import Iterable

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ActionForm
from django.contrib.auth.models import Group
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join

from harness.contest.store.disqualified import Subject, disqualify, reinstate
from harness.core import figures
from harness.core.errors import HarnessError, UsageError
from harness.core.text import one_line, printable
from harness.service.accounts import token_for
from harness.service.contest import boards, contest
from harness.service.models import LARGE_COLUMNS, Account, Invitation, Job, Machine, Team, Token
from harness.service.queue import following, intake
from harness.service.queue.attempt import held_problems
from harness.service.queue.status import job_status

admin.site.site_header = admin.site.site_title = "Organiser's pages"
admin.site.enable_nav_sidebar = False
admin.site.unregister(Group)
admin.site.disable_action("delete_selected")


def _with_faults(request: HttpRequest) -> dict[str, object]:
    """Show the workspace's errors at the top of every admin page."""
    if admin.site.has_permission(request):
        held = [
            f"Jobs are waiting for the problem '{name}', which cannot be loaded." for name in held_problems()
        ]
        for fault in (*contest().faults, *held, *boards().warnings()[:10]):
            messages.error(request, printable(fault))
    return dict(admin.AdminSite.each_context(admin.site, request))


admin.site.each_context = _with_faults


class _ReasonForm(ActionForm):
    reason = forms.CharField(label="Reason, which is shown:", max_length=300, required=False)


def _subjects(rows: QuerySet) -> Iterable[Subject]:
    if rows.model is Team:
        return ((team.name, None, None) for team in rows)
    return rows.values_list("team__name", "problem", "source_sha256")


class _Page(admin.ModelAdmin):
    """Admins cannot add or delete rows: entrants and the server create them, and records refer to them."""

    class Media:
        css = {"all": ["service/admin.css"]}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def reason_given(self, request: HttpRequest) -> str:
        if not (reason := one_line(request.POST.get("reason", ""))):
            self.message_user(request, "Nothing was done. Give a reason, beside the action.", messages.ERROR)
        return reason

    @admin.action(description="Disqualify (a team on every problem, a job for its source)")
    def disqualify(self, request: HttpRequest, rows: QuerySet) -> None:
        if reason := self.reason_given(request):
            try:
                disqualify(contest().root, _subjects(rows), reason)
                self.message_user(request, "Disqualified. The boards show the reason.")
            except HarnessError as error:
                self.message_user(request, f"Nothing was done. {error}", messages.ERROR)

    def reinstate(self, request: HttpRequest, rows: QuerySet) -> None:
        try:
            count, left = reinstate(contest().root, set(_subjects(rows)))
        except HarnessError as error:
            return self.message_user(request, f"Nothing was done. {error}", messages.ERROR)
        self.message_user(
            request, f"Disqualifications lifted: {count}.", messages.INFO if count else messages.WARNING
        )
        for it in left:
            what = f"A source of {it.author}" if it.source_sha256 else it.author
            where = "in Jobs" if it.source_sha256 else "in disqualified.json" if it.problem else "in Teams"
            self.message_user(
                request, f"{what} is still disqualified. Lift that {where}: {it.reason}", messages.WARNING
            )
        return None


@admin.register(Account)
class AccountPage(_Page):
    list_display = ("username", "team", "is_organiser", "is_trainer", "ban_reason", "created_at")
    search_fields = ("username", "team__name")
    fields = ("username", "team", "is_organiser", "ban_reason", "created_at", "last_login")
    readonly_fields = ("username", "ban_reason", "created_at", "last_login")
    action_form, actions = _ReasonForm, ("ban", "lift_ban", "reset_password")

    def get_readonly_fields(self, request: HttpRequest, account: Account | None = None) -> tuple[str, ...]:
        """Nobody can demote themselves, so an organiser always remains. Nor can a trainer be promoted."""
        is_fixed = account and (account == request.user or account.is_trainer)
        return (*self.readonly_fields, "is_organiser") if is_fixed else self.readonly_fields

    @admin.action(description="Reset the password")
    def reset_password(self, request: HttpRequest, accounts: QuerySet) -> None:
        for name in accounts.values_list("username", flat=True):
            try:
                token = token_for(name, reset=True)
                self.message_user(request, f"{name} can sign in with {token} and then set a password.")
            except UsageError as error:
                self.message_user(request, str(error), messages.ERROR)

    @admin.action(description="Ban, and cancel their jobs")
    def ban(self, request: HttpRequest, accounts: QuerySet) -> None:
        if reason := self.reason_given(request):
            ids = list(accounts.exclude(pk=request.user.pk).values_list("pk", flat=True))
            count = Account.objects.filter(pk__in=ids).update(ban_reason=reason)
            following.cancel(Job.objects.filter(account__in=ids, reason=""))
            self.message_user(request, f"Banned {count}. Their entries rank until you disqualify the team.")

    @admin.action(description="Lift the ban")
    def lift_ban(self, request: HttpRequest, accounts: QuerySet) -> None:
        accounts.update(ban_reason="")


@admin.register(Team)
class TeamPage(_Page):
    list_display = ("name", "accounts", "disqualified")
    search_fields = ("name",)
    readonly_fields = ("name", "join_code")
    action_form, actions = _ReasonForm, ("disqualify", "reinstate")

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).prefetch_related("members")

    def accounts(self, team: Team) -> str:
        return ", ".join(it.username for it in team.members.all())

    def disqualified(self, team: Team) -> str:
        return contest().competition.why_disqualified(team.name, "", "") or ""


@admin.register(Job)
class JobPage(_Page):
    # The list scrolls sideways on a small screen, so what calls for action comes first.
    list_display = ("id", "team", "copy_of", "disqualified", "problem", "name", "verdict", "score")
    list_display += ("kind", "state", "arrived_at")  # type: ignore[assignment]
    list_filter = (("copy_of", admin.EmptyFieldListFilter), "kind", "state", "verdict", "problem")
    search_fields = ("team__name", "name")
    fields = (
        *list_display,
        "account",
        "mode",
        "submitted_at",
        "reason",
        "machine",
        "starts",
        "outcome",
        "source",
    )
    action_form, actions = _ReasonForm, ("rejudge", "disqualify", "reinstate", "cancel")
    show_full_result_count = False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        large = (*LARGE_COLUMNS, *(f"copy_of__{name}" for name in LARGE_COLUMNS))
        return super().get_queryset(request).select_related("team", "copy_of__team").defer(*large)

    def disqualified(self, job: Job) -> str:
        return contest().competition.why_disqualified(job.team.name, job.problem, job.source_sha256) or ""

    @admin.display(description="score, us", ordering="score_us")
    def score(self, job: Job) -> str:
        return figures.microseconds(job.score_us)

    def outcome(self, job: Job) -> str:
        status = job_status(job)
        answer = status.result or status.report
        parts = [getattr(answer, it, None) for it in ("message", "detail", "replay", "log")]
        return format_html(
            "<pre>{}</pre>", printable("\n\n".join(filter(None, [*parts, *status.notes, job.error])))
        )

    def source(self, job: Job) -> str:
        files = ((name, printable(text)) for name, text in job.entry.files.items())
        return format_html_join("", "<h3>{}</h3><pre>{}</pre>", files)

    @admin.action(description="Judge these submissions again")
    def rejudge(self, request: HttpRequest, jobs: QuerySet) -> None:
        if reason := self.reason_given(request):
            chosen = list(jobs.values_list("pk", flat=True))
            count = intake.rejudge(
                jobs.filter(pk__in=chosen).order_by("submitted_at", "pk").iterator(), reason
            )
            self.message_user(request, f"Queued {count}. Each keeps the time at which it first came in.")
            if skipped := len(chosen) - count:
                why = "a job that is cancelled, is no submission, or repeats another's source and name"
                self.message_user(request, f"Passed over {skipped}: {why}.", messages.WARNING)

    @admin.action(description="Cancel")
    def cancel(self, request: HttpRequest, jobs: QuerySet) -> None:
        self.message_user(request, f"Cancelled {following.cancel(jobs)}.")


@admin.register(Token)
class TokenPage(_Page):
    list_display = readonly_fields = ("account", "label", "created_at", "revoked_at")
    search_fields = ("account__username",)
    actions = ("revoke",)

    @admin.action(description="Revoke")
    def revoke(self, request: HttpRequest, tokens: QuerySet) -> None:
        for token in tokens:
            token.revoke()


@admin.register(Invitation)
class InvitationPage(admin.ModelAdmin):
    list_display = ("__str__", "uses_left", "link")

    def link(self, invitation: Invitation) -> str:
        address = f"{contest().hosting.url or ''}/sign-up?invitation={invitation.code}"
        return format_html('<a href="{0}">{0}</a>', address)


@admin.register(Machine)
class MachinePage(_Page):
    list_display = ("name", "device", "trouble", "paused")
    list_editable = ("paused",)
    readonly_fields = ("name", "device", "trouble")
