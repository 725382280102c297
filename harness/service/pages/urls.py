"""The pages' routes."""

from typing import Any

from django.http import HttpRequest, HttpResponse

urlpatterns: list[Any] = []


def refused(request: HttpRequest, error: Any) -> HttpResponse:
    return HttpResponse(str(error), status=error.status, content_type="text/plain; charset=utf-8")
