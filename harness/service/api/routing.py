"""What the API routes share: dispatch by method, JSON in and out, and errors as HTTP refusals."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.middleware.csrf import CsrfViewMiddleware
from django.urls import URLPattern, path
from django.views.decorators.csrf import csrf_exempt

from harness.core.codec import from_json, to_json
from harness.core.errors import UsageError
from harness.core.text import printable
from harness.service.refusals import Refused

T = TypeVar("T")
Handler = Callable[..., Any]
"""Takes the request, its Viewer and the parts of the path. Returns a response, or what to send as JSON."""


def route(pattern: str, **handlers: Handler) -> URLPattern:
    """The keywords are HTTP methods."""

    # CSRF is checked below, and only with a session. Without one, the error should be that a token is needed.
    @csrf_exempt
    def view(request: HttpRequest, **parts: Any) -> HttpResponseBase:
        if (handler := handlers.get("GET" if request.method == "HEAD" else request.method)) is None:
            raise Refused(HTTPStatus.METHOD_NOT_ALLOWED, f"This route takes {' or '.join(handlers)}.")
        if request.user.is_authenticated and CsrfViewMiddleware(view).process_view(request, handler, (), {}):
            raise Refused(HTTPStatus.FORBIDDEN, "The page is out of date, or from another site. Reload it.")
        try:
            answer = handler(request, request.viewer, **parts)
        except Refused:
            raise
        except UsageError as error:
            raise Refused(HTTPStatus.BAD_REQUEST, str(error)) from None
        return answer if isinstance(answer, HttpResponseBase) else as_json(answer)

    view.is_api = True
    return path(pattern, view)


def as_json(value: Any, status: HTTPStatus = HTTPStatus.OK) -> HttpResponse:
    return json_text(to_json(value), status)


def json_text(text: str, status: HTTPStatus = HTTPStatus.OK) -> HttpResponse:
    return HttpResponse(text, status=status, content_type="application/json")


def read_body(request: HttpRequest, kind: type[T]) -> T:
    try:
        return from_json(kind, request.body)
    except ValueError as error:
        raise UsageError(
            f"The body is not the JSON that this route takes: {printable(str(error), 300)}."
        ) from None


def read_query(request: HttpRequest, kind: type[T]) -> T:
    try:
        return msgspec.convert(
            {key: value for key, value in request.GET.items() if value}, kind, strict=False
        )
    except msgspec.ValidationError as error:
        raise UsageError(f"Bad query: {printable(str(error), 300)}.") from None
