"""Signing up and in, and an account's team, tokens and password."""

from typing import Any

from django.contrib import auth, messages
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.contrib.auth.views import LoginView, RedirectURLMixin
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST, require_safe
from django.views.generic import FormView

from harness.service.forms import JoinTeamForm, SignInForm, SignUpForm, TokenForm
from harness.service.pages.rendering import page

# A new token is kept here, by account, until the page after the redirect shows it, so it is never on disk.
_unshown: dict[int, str] = {}


class _FormPage(FormView):  # type: ignore[misc]
    def render_to_response(self, context: dict[str, Any]) -> HttpResponse:
        return page(self.request, self.template_name, form=context["form"], next=self.get_redirect_url())


class SignIn(LoginView, _FormPage):  # type: ignore[misc]
    form_class, template_name = SignInForm, "live/sign_in.html"


class SignUp(RedirectURLMixin, _FormPage):  # type: ignore[misc]
    form_class, template_name, next_page = SignUpForm, "live/sign_up.html", "home"

    def get_initial(self) -> dict[str, str]:
        return {key: self.request.GET.get(key, "") for key in ("invitation", "join_code")}

    def form_valid(self, form: SignUpForm) -> HttpResponse:
        try:
            auth.login(self.request, form.save())
        except ValidationError as error:
            # Another sign-up took the name or the place after this form was checked.
            form.add_error(None, error.messages)
            return self.form_invalid(form)
        return super().form_valid(form)


def _action(view: Any) -> Any:
    """Signing in does not lead back to it, since that would be a GET."""
    return require_POST(login_required(view, redirect_field_name=None))


@require_safe
@login_required
def account(request: HttpRequest) -> HttpResponse:
    return _account_page(request, secret=_unshown.pop(request.user.pk, None))


@_action
def new_token(request: HttpRequest) -> HttpResponse:
    form = TokenForm(request.user, request.POST)
    if not form.is_valid():
        return _account_page(request, token_form=form)
    _unshown[request.user.pk] = form.save()
    return redirect("account")


@_action
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    get_object_or_404(request.user.tokens, pk=token_id).revoke()
    return _done(request, "The token is revoked.")


@_action
def join_team(request: HttpRequest) -> HttpResponse:
    form = JoinTeamForm(request.user, request.POST)
    if not form.is_valid():
        return _account_page(request, team_form=form)
    return _done(request, f"You have joined {form.save().name}.")


@_action
def renew_join_code(request: HttpRequest) -> HttpResponse:
    request.user.team.renew_join_code()
    return _done(request, "The team has a new join code, and the old one no longer works.")


@_action
def change_password(request: HttpRequest) -> HttpResponse:
    form = _password_form(request, request.POST)
    if not form.is_valid():
        return _account_page(request, password_form=form)
    auth.update_session_auth_hash(request, form.save())
    return _done(request, "Your password is changed.")


def _password_form(request: HttpRequest, data: object = None) -> Any:
    """An account from `kh token` has no password yet."""
    form = (PasswordChangeForm if request.user.has_usable_password() else SetPasswordForm)(request.user, data)
    for field in form.fields.values():
        # Autofocus would scroll the page down to this form.
        field.widget.attrs.pop("autofocus", None)
    return form


def _account_page(request: HttpRequest, **given: Any) -> HttpResponse:
    values: dict[str, Any] = {
        "secret": None,
        "tokens": request.user.tokens.filter(revoked_at=None).order_by("-pk"),
        "token_form": TokenForm(request.user),
        "team_form": JoinTeamForm(request.user),
        "password_form": _password_form(request),
    }
    return page(request, "live/account.html", **(values | given))


def _done(request: HttpRequest, message: str) -> HttpResponse:
    messages.success(request, message)
    return redirect("account")
