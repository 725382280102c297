"""Drawing a page, or an error page, for one viewer."""

import contextlib
import functools
import logging
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.templatetags.static import static
from django.utils.http import content_disposition_header

from harness.contest.board.boards import Leaderboard
from harness.contest.board.index import Snapshot
from harness.contest.site.site import Site
from harness.contest.site.templating import environment
from harness.core import figures, limits
from harness.core.entry import LONE_FILES
from harness.core.errors import UsageError
from harness.core.problem import Problem
from harness.core.timestamps import timestamp
from harness.service.access import public_problems
from harness.service.accounts import ban_notice
from harness.service.models import Account
from harness.service.pages.client import WHEEL_NAME
from harness.service.pages.links import ServerLinks, url
from harness.service.queue.running import RunningQueue
from harness.service.refusals import Refused
from harness.starters.entry import STARTERS, default_path, starter_source

_starters: dict[str, tuple[Problem, list[dict[str, str]]]] = {}
_log = logging.getLogger(__name__)
TEMPLATES = environment(Path(__file__).parent / "jinja")
TEMPLATES.globals.update(layout="live/base.html", url=url, static=static, client_wheel=WHEEL_NAME)
TEMPLATES.globals.update(
    most_bytes=limits.SOURCE_BYTES, is_judging=lambda: bool(RunningQueue.current.machines.working())
)
TEMPLATES.globals.update(job_parts=TEMPLATES.get_template("live/job_parts.html").module)
TEMPLATES.filters.update(when=lambda moment: figures.moment(timestamp(moment)))


def site_of(snapshot: Snapshot) -> Site:
    """Shared by all who see the same boards, so the standings are worked out once."""
    return snapshot.cached(
        "site", lambda: Site(snapshot.leaderboard, public_problems(snapshot), ServerLinks())
    )


def starters_for(problem: Problem) -> list[dict[str, str]]:
    """What the editor opens with, in each language that the problem allows."""
    made_for, starters = _starters.get(problem.name, (None, []))
    if made_for != problem:
        starters = []
        for language, label in STARTERS.items():
            with contextlib.suppress(UsageError):
                file, source = (
                    LONE_FILES[default_path(problem, language).suffix],
                    starter_source(problem, language),
                )
                starters.append({"language": language, "label": label, "file": file, "source": source})
        _starters[problem.name] = problem, starters
    return starters


def draw_ahead(snapshot: Snapshot) -> None:
    """Fills the caches of a new snapshot's pages, so that no reader waits while a board is drawn."""
    site = site_of(snapshot)
    # The static layout needs no viewer.
    values = {"site": site, "layout": "base.html"}
    try:
        if not site.overview_drawings:
            TEMPLATES.get_template("index.html").render(values)
        for name, boards in site.boards.items():
            if not all(board.drawings for board in boards):
                TEMPLATES.get_template("problem.html").render(values, name=name)
        for problem in site.offered.values():
            starters_for(problem)
    except Exception:
        _log.exception("The pages cannot be drawn.")


def page(
    request: HttpRequest,
    template: str,
    site: Site | None = None,
    status: int = HTTPStatus.OK,
    **values: Any,
) -> HttpResponse:
    """Without a `site` the page can show nothing of the problems or the boards."""
    viewer = request.viewer
    html = TEMPLATES.get_template(template).render(
        site=site or Site(Leaderboard(viewer.competition, (), ()), {}, ServerLinks()),
        viewer=viewer,
        own_author=viewer.team.name if viewer.team else None,
        now=viewer.moment,
        ban=None if viewer.account else _ban_of_session(request),
        request=request,
        csrf_token=functools.partial(get_token, request),
        messages=messages.get_messages(request),
        server_address=viewer.hosting.url or f"{request.scheme}://{request.get_host()}",
        **values,
    )
    return HttpResponse(html, status=status)


def _ban_of_session(request: HttpRequest) -> str | None:
    """A ban signs its account out, but the session still names the account."""
    account_id = request.session.get(auth.SESSION_KEY)
    banned = account_id and Account.objects.filter(pk=account_id).exclude(ban_reason="").first()
    return ban_notice(banned) if banned else None


def file_download(request: HttpRequest, files: Mapping[str, str]) -> HttpResponse:
    """The query's `file` names one of an entry's files. By default it is the first."""
    name = request.GET.get("file", next(iter(files), ""))
    if name not in files:
        raise Refused(HTTPStatus.NOT_FOUND, "The entry has no such file.")
    disposition = content_disposition_header(True, PurePosixPath(name).name)
    return HttpResponse(
        files[name], "text/plain; charset=utf-8", headers={"Content-Disposition": disposition}
    )


def refused(request: HttpRequest, error: Refused) -> HttpResponse:
    heading = HTTPStatus(error.status).phrase.capitalize()
    return page(request, "live/refused.html", status=error.status, heading=heading, why=str(error))


def handler404(request: HttpRequest, exception: Exception) -> HttpResponse:
    return refused(request, Refused(HTTPStatus.NOT_FOUND, "There is no such page."))


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    why = "The form is out of date, or came from another site. Go back, reload the page and try again."
    return refused(request, Refused(HTTPStatus.FORBIDDEN, why))


def handler500(request: HttpRequest) -> HttpResponse:
    """Plain text, because the failure may be in the code that renders pages."""
    words = "The server failed. Try again, or tell an organiser, who will find the cause in its log."
    return HttpResponse(words, "text/plain; charset=utf-8", HTTPStatus.INTERNAL_SERVER_ERROR)
