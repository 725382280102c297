"""What wraps every view: checking the token, limiting the rate, and turning refusals into responses."""

import base64
import contextlib
import hashlib
import math
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from django.core.cache import cache
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.cache import add_never_cache_headers
from django.utils.functional import SimpleLazyObject

from harness.contest.site.templating import STYLE_SOURCE
from harness.contest.store.names import folded
from harness.service.access import Viewer
from harness.service.accounts import TOKEN_PREFIX, account_for
from harness.service.connections import let_next_poll_in, queue_behind_other_polls
from harness.service.pages.rendering import refused
from harness.service.refusals import Refused

# A whole venue may share one IP address, so an address gets the limits of many people.
_PEOPLE_AN_ADDRESS = 10
_PASSWORDS_A_NAME, _PASSWORDS_AN_ADDRESS = 10, 120
_PASSWORD_FIELDS = {"password", "password1", "new_password1"}
# A page runs only this server's script files, and talks only to this server.
_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {STYLE_SOURCE}; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


class Doorkeeper:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        # Lazy, since a token has yet to be read.
        request.viewer = SimpleLazyObject(
            lambda: Viewer(request.user if request.user.is_authenticated else None)
        )
        if request.method == "GET" and request.GET.keys() & {"wait", "seen"}:
            queue_behind_other_polls()
        try:
            response = self._get_response(request)
        finally:
            let_next_poll_in()
        response.setdefault("Content-Security-Policy", _POLICY)
        # Responses depend on who is asking, so no proxy may cache them.
        if "Cache-Control" not in response:
            add_never_cache_headers(response)
        # Without a length, the server would close the connection after each answer.
        if not response.streaming:
            response.setdefault("Content-Length", len(response.content))
        return response

    def process_view(self, request: HttpRequest, view: Any, *arguments: object) -> HttpResponse | None:
        is_api = hasattr(view, "is_api")
        try:
            try:
                if secret := _token_in(request):
                    request.user = account_for(secret, to_a_page=not is_api)
                    # A token needs no CSRF check, since no other site can make a browser send one.
                    request.csrf_processing_done = True
            finally:
                self._hold_rates(request, is_api=is_api)
        except Refused as error:
            return self.process_exception(request, error)
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, Refused):
            return None
        if hasattr(request.resolver_match.func, "is_api"):
            response = refusal_json(request, error)
        else:
            response = refused(request, error)
        if error.retry_after_s is not None:
            response["Retry-After"] = max(1, math.ceil(error.retry_after_s))
        return response

    def _hold_rates(self, request: HttpRequest, *, is_api: bool) -> None:
        address, most = request.META["REMOTE_ADDR"], request.viewer.hosting.requests_per_minute
        if not request.user.is_authenticated:
            self._count(most * _PEOPLE_AN_ADDRESS, "requests", "address", address)
        elif not request.user.is_trusted:
            self._count(most, "requests", "account", str(request.user.pk))
        # Hashing a password is deliberately slow, so attempts have a much lower limit.
        if request.method == "POST" and not is_api and _PASSWORD_FIELDS & request.POST.keys():
            name = request.POST.get("username", str(request.user))
            self._count(_PASSWORDS_AN_ADDRESS, "tries of a password", address)
            self._count(_PASSWORDS_A_NAME, "tries of a password", address, folded(name.strip()[:200]))

    def _count(self, most: int, what: str, *who: str) -> None:
        """Count in one-minute windows. Each starts with the first request after the previous one ends."""
        key = hashlib.sha256(ascii((what, who)).encode()).hexdigest()
        started = cache.get_or_set(key, time.time, 60)
        cache.add(counter := f"{key}-{started}", 0, 120)
        if cache.incr(counter) > most:
            wait_s = started + 60 - time.time()
            too_many = f"The limit is {most} {what} a minute. Try again in {math.ceil(wait_s)} s."
            raise Refused(HTTPStatus.TOO_MANY_REQUESTS, too_many, wait_s)


def refusal_json(request: HttpRequest, error: Refused) -> HttpResponse:
    """popcorn-cli and KernelGYM's clients expect the message under `detail`."""
    key = "error" if request.path.startswith("/api/") else "detail"
    challenge = {"WWW-Authenticate": "Bearer"} if error.status == HTTPStatus.UNAUTHORIZED else {}
    return JsonResponse({key: str(error)}, status=error.status, headers=challenge)


def _token_in(request: HttpRequest) -> str | None:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    if scheme.lower() == "basic":
        # A client that cannot set headers can still use https://TOKEN@HOST as the address.
        with contextlib.suppress(ValueError):
            for part in base64.b64decode(value).decode().split(":"):
                if part.startswith(TOKEN_PREFIX):
                    return part
    return request.headers.get("X-Popcorn-Cli-Id")
