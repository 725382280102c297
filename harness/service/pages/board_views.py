"""The front page, and the pages of problems, authors and entries."""

from http import HTTPStatus

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from harness.contest.board.boards import Board
from harness.contest.board.rows import Row
from harness.contest.site.site import Site
from harness.service.pages.links import board_key
from harness.service.pages.rendering import file_download, page, site_of, starters_for
from harness.service.refusals import Refused

_RECENT_JOBS = 5


@require_safe
def home(request: HttpRequest) -> HttpResponse:
    if not request.viewer.has_started:
        return page(request, "live/waiting.html")
    return page(request, "live/index.html", _site(request))


@require_safe
def problem(request: HttpRequest, name: str) -> HttpResponse:
    viewer, site = request.viewer, _site(request)
    name = name if name in site.boards else viewer.problem(name).name
    starters = starters_for(site.offered[name]) if name in site.offered else []
    jobs = viewer.jobs().filter(problem=name)[:_RECENT_JOBS] if viewer.account else ()
    return page(request, "live/problem.html", site, name=name, starters=starters, jobs=jobs)


@require_safe
def author(request: HttpRequest, name: str) -> HttpResponse:
    team, site = request.viewer.team, _site(request)
    # Use the boards, because the database would reveal a team that entered during a freeze.
    if name not in site.authors and not (team and team.name == name):
        raise Refused(HTTPStatus.NOT_FOUND, "No author of that name is on a board.")
    return page(request, "author.html", site, name=name)


@require_safe
def entry(request: HttpRequest, key: str, author: str, name: str) -> HttpResponse:
    site = _site(request)
    board, row = _find(site, key, author, name)
    return page(request, "entry.html", site, board=board, row=row, record=request.viewer.record(row))


@require_safe
def download(request: HttpRequest, key: str, author: str, name: str) -> HttpResponse:
    _, row = _find(_site(request), key, author, name)
    if (record := request.viewer.record(row)) is None:
        raise Refused(HTTPStatus.FORBIDDEN, "Only its team can read this source before the contest ends.")
    return file_download(request, record.files)


def _site(request: HttpRequest) -> Site:
    return site_of(request.viewer.snapshot())


def _find(site: Site, key: str, author: str, name: str) -> tuple[Board, Row]:
    for board in site.leaderboard.boards:
        for row in board.by_author.get(author, ()) if board_key(board) == key else ():
            if row.name == name:
                return board, row
    raise Refused(HTTPStatus.NOT_FOUND, "No such entry is on a board.")
