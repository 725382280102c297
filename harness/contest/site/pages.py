"""The static site: the standings, and a page for each problem, author and entry."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from harness.contest.board.boards import Board, Leaderboard, is_chosen
from harness.contest.board.index import BoardIndex
from harness.contest.board.rows import Row
from harness.contest.board.shapes import full_record
from harness.contest.site.site import Links, Site
from harness.contest.site.templating import environment
from harness.core.errors import UsageError
from harness.core.problem import Problem
from harness.core.timestamps import now
from harness.host.atomic_file import write_atomically

_KEYS_OF_A_PRIVATE_CONTEST = {"start", "freeze", "deadline", "unfreeze", "service"}
_SERVERS_RECORD = re.compile(r"\.job\d+\.json$")
_SIGNATURE = b'<meta name="generator" content="kernel-harness">'
_PAGE_NAME = re.compile(r"(?:problem|author|entry)-.*-[0-9a-f]{12}\.html")


def site_pages(leaderboard: Leaderboard) -> dict[str, Callable[[], str]]:
    """Each page's renderer, by file name. The index is last, so that it never links to a missing page."""
    links, templates = Links(), environment()
    leaderboard, problems, with_sources = _published(leaderboard)
    site = Site(leaderboard, problems, links)

    def page(template: str, **values: Any) -> Callable[[], str]:
        return functools.partial(templates.get_template(template).render, site=site, **values)

    def entry_page(board: Board, row: Row) -> str:
        record = full_record(row.latest.path) if with_sources else None
        return page("entry.html", board=board, row=row, record=record)()

    pages: dict[str, Callable[[], str]] = {
        links.entry(board, row): functools.partial(entry_page, board, row)
        for board in leaderboard.boards
        for row in board.rows
    }
    pages |= {links.author(name): page("author.html", name=name) for name in sorted(site.authors)}
    pages |= {links.problem(name): page("problem.html", name=name) for name in site.boards}
    return pages | {links.home(): page("index.html")}


def _published(leaderboard: Leaderboard) -> tuple[Leaderboard, dict[str, Problem], bool]:
    """The boards and problems to show, and whether with sources. A clone decides as the workspace does.

    Until a contest is over, that is only what its server shows the public.
    """
    if leaderboard.root is None:
        return leaderboard, {}, True
    index, moment = BoardIndex(leaderboard.root, public=True), now()
    contest, live = index.contest, index.snapshot()
    problems = {name: it for name, it in live.problems.items() if is_chosen(name, leaderboard.chosen)}
    was_served = any(_SERVERS_RECORD.search(run.path) for it in live.leaderboard.boards for run in it.runs)
    if contest.is_over(moment) or not (was_served or contest.settings_keys & _KEYS_OF_A_PRIVATE_CONTEST):
        return leaderboard, problems, True
    if not contest.has_started(moment):
        return Leaderboard(contest.competition, (), ()), {}, False
    shown = index.snapshot(frozen=contest.is_frozen(moment)).leaderboard
    return shown.only(leaderboard.chosen), problems, False


def write_pages(folder: Path, pages: Mapping[str, Callable[[], str]]) -> int:
    """Replaces or removes only pages that an earlier call wrote."""
    for name in pages:
        if os.path.lexists(folder / name) and not _is_ours(folder / name):
            raise UsageError(
                f"{folder / name} exists, and kh did not write it. Move it, or choose another folder."
            )
    for name, render in pages.items():
        write_atomically(folder / name, render())
    for path in folder.iterdir():
        if path.name not in pages and _PAGE_NAME.fullmatch(path.name) and _is_ours(path):
            path.unlink(missing_ok=True)
    return len(pages)


def _is_ours(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return _SIGNATURE in file.read(512)
