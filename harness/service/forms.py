"""The forms for accounts, teams and tokens. `harness.service.pages` shows them."""

import threading
from http import HTTPStatus
from typing import Any

from django import forms
from django.contrib.auth.forms import AuthenticationForm, UserCreationForm, UsernameField
from django.db import transaction
from django.db.models import F

from harness.contest.store.names import checked_name
from harness.service.accounts import ban_notice, name_in_use, new_token
from harness.service.contest import contest
from harness.service.models import Account, Invitation, Team, validate_name
from harness.service.refusals import Refused

MOST_TOKENS = 20
# Two forms may both pass validation for a team's last place, so each is checked again under this lock.
_admitting = threading.Lock()


class SignUpForm(UserCreationForm):
    team = forms.CharField(
        label="Team name",
        max_length=64,
        required=False,
        validators=[validate_name],
        help_text="The boards show it. Leave it empty to go by your own name.",
    )
    join_code = forms.CharField(
        max_length=40, required=False, help_text="From a member's account page, to join their team."
    )
    invitation = forms.CharField(max_length=40)

    class Meta:
        model = Account
        fields = ("username",)
        field_classes = {"username": UsernameField}

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if contest().hosting.sign_up == "open":
            del self.fields["invitation"]

    def clean_invitation(self) -> str:
        code = self.cleaned_data["invitation"]
        if not Invitation.objects.filter(code=code, uses_left__gt=0).exists():
            raise forms.ValidationError("This invitation is unknown, or has been used.")
        return code

    def clean(self) -> dict[str, Any]:
        values = super().clean()
        if values.get("join_code") and values.get("team"):
            raise forms.ValidationError("Give a team name to start a team, or a join code, but not both.")
        if not self.errors:
            self._team()
        return values

    def save(self, commit: bool = True) -> Account:
        # Hashing the password is slow, so it is done before the lock is taken.
        account = super().save(commit=False)
        with _admitting, transaction.atomic():
            if "invitation" in self.fields:
                invitation = Invitation.objects.filter(code=self.clean_invitation())
                invitation.update(uses_left=F("uses_left") - 1)
            account.validate_unique()
            (team := self._team()).save()
            account.team = team
            account.save()
        return account

    def _team(self) -> Team:
        if code := self.cleaned_data["join_code"]:
            return _team_with_room(code)
        name = self.cleaned_data["team"] or self.cleaned_data["username"]
        try:
            validate_name(name)
        except forms.ValidationError as error:
            raise forms.ValidationError({"username": error}) from None
        if twin := name_in_use(name):
            taken = f"There is already a team '{twin}'. Choose another name, or ask it for its join code."
            raise forms.ValidationError({"team": taken})
        return Team(name=checked_name(name, "name"))


class SignInForm(AuthenticationForm):
    def confirm_login_allowed(self, user: Account) -> None:
        if user.ban_reason:
            raise forms.ValidationError(ban_notice(user), code="inactive")


class _AccountForm(forms.Form):
    def __init__(self, account: Account, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._account = account


class JoinTeamForm(_AccountForm):
    join_code = forms.CharField(max_length=40)

    def clean(self) -> dict[str, Any]:
        if not self.errors:
            self._team()
        return self.cleaned_data

    def save(self) -> Team:
        try:
            with _admitting, transaction.atomic():
                left, self._account.team = self._account.team, self._team()
                self._account.save(update_fields=["team"])
                Team.objects.filter(pk=left.pk, members=None, jobs=None).delete()
        except forms.ValidationError as error:
            raise Refused(HTTPStatus.CONFLICT, " ".join(error.messages)) from None
        return self._account.team

    def _team(self) -> Team:
        # Someone who could read one team's entries must not be able to take them to another team.
        if self._account.team.standing_submissions().exists():
            raise forms.ValidationError("Your team has submitted, so only an organiser can move you now.")
        return _team_with_room(self.cleaned_data["join_code"])


class TokenForm(_AccountForm):
    label = forms.CharField(max_length=64, required=False, help_text="Where you will use it.")

    def clean(self) -> dict[str, Any]:
        if self._account.tokens.filter(revoked_at=None).count() >= MOST_TOKENS:
            raise forms.ValidationError(f"An account may have {MOST_TOKENS} tokens. Revoke one first.")
        return self.cleaned_data

    def save(self) -> str:
        return new_token(self._account, self.cleaned_data["label"])


def _team_with_room(code: str) -> Team:
    if (team := Team.objects.filter(join_code=code).first()) is None:
        raise forms.ValidationError({"join_code": "No team has this join code."})
    if team.members.count() >= (size := contest().hosting.team_size):
        raise forms.ValidationError({"join_code": f"This team is full: a team may have {size}."})
    return team
