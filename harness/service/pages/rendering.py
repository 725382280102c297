"""Drawing a page for one viewer."""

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
from harness.contest.board.render import figures
from harness.contest.board.render.site.site import Site
from harness.contest.board.render.site.templating import environment
from harness.core.timestamps import timestamp
from harness.service.access import Viewer, public_problems
from harness.service.accounts import ban_notice
from harness.service.models import Account
from harness.service.pages.client import WHEEL_NAME
from harness.service.pages.links import ServerLinks, url
from harness.service.pages.starters import starters_for
from harness.service.queue.running import RunningQueue
from harness.service.refusals import Refused

_log = logging.getLogger(__name__)
TEMPLATES = environment(Path(__file__).parent / "jinja")
TEMPLATES.globals.update(layout="live/base.html", url=url, static=static, client_wheel=WHEEL_NAME)
TEMPLATES.globals.update(is_judging=lambda: bool(RunningQueue.current.machines.working()))
TEMPLATES.filters.update(when=lambda moment: figures.moment(timestamp(moment)))


def contest_site(viewer: Viewer) -> Site:
    return site_of(viewer.snapshot())


def site_of(snapshot: Snapshot) -> Site:
    """Shared by all who see the same boards, so the standings are worked out once."""
    return snapshot.cached(
        "site", lambda: Site(snapshot.leaderboard, public_problems(snapshot), ServerLinks())
    )


def draw_ahead(snapshot: Snapshot) -> None:
    """Fills the caches of a new snapshot's pages, so that no reader waits while a board is drawn."""
    site = site_of(snapshot)
    # The static layout needs no viewer.
    values = {"site": site, "layout": "static.html"}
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
    viewer: Viewer,
    template: str,
    site: Site | None = None,
    status: int = HTTPStatus.OK,
    **values: Any,
) -> HttpResponse:
    """Without a `site` the page can show nothing of the problems or the boards."""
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
