"""The site's pages: the standings, one for each problem, and one for each entry."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import pygments  # type: ignore[import-untyped]
from markupsafe import Markup
from pygments.formatters.html import HtmlFormatter  # type: ignore[import-untyped]
from pygments.lexers.python import PythonLexer  # type: ignore[import-untyped]

from harness.board.boards import Board, Leaderboard
from harness.board.history import attempts
from harness.board.render import figures
from harness.board.render.site import charts
from harness.board.render.tables import place
from harness.board.rows import Row
from harness.board.shapes import full_record, shape_times
from harness.board.standings import overall_standings
from harness.schema.text import printable
from harness.store.names import shown_name, slug


def site_pages(leaderboard: Leaderboard) -> dict[str, Callable[[], str]]:
    """Each page's renderer, by file name. The index is last, so that it never links to a missing page."""
    problems: dict[str, list[Board]] = {}
    for board in leaderboard.boards:
        problems.setdefault(board.problem, []).append(board)
    templates = _templates(competition=leaderboard.competition, problems=problems)

    def page(template: str, **values: Any) -> Callable[[], str]:
        return functools.partial(templates.get_template(template).render, **values)

    pages = {
        _entry_file(board, row): page("entry.html", board=board, row=row)
        for board in leaderboard.boards
        for row in board.rows
    }
    pages |= {_problem_file(name): page("problem.html", name=name) for name in problems}
    return pages | {"index.html": page("index.html", all_standings=overall_standings(leaderboard))}


def _templates(**shared: Any) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(
        us=figures.microseconds,
        interval=figures.interval,
        times=figures.times,
        percent=figures.percent,
        points=figures.points,
        moment=figures.moment,
        counted=figures.counted,
        shown=shown_name,
        highlighted=_highlighted,
    )
    templates.globals.update(
        shared,
        problem_file=_problem_file,
        entry_file=_entry_file,
        place=place,
        charts=charts,
        attempts=attempts,
        full_record=full_record,
        shape_times=shape_times,
    )
    return templates


def _problem_file(name: str) -> str:
    return _file_name("problem", name, name)


def _entry_file(board: Board, row: Row) -> str:
    return _file_name("entry", f"{row.author} {row.name}", board.title, row.author, row.name)


def _file_name(kind: str, readable: str, *identity: str) -> str:
    """The hash keeps apart names that a slug, or a file system that ignores case, would merge."""
    return f"{kind}-{slug(readable)}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]}.html"


def _highlighted(source: str) -> list[Markup]:
    """One piece of HTML a line. That is safe: Pygments escapes the text, and closes its tags on each line."""
    html = pygments.highlight(printable(source), PythonLexer(stripnl=False), HtmlFormatter(nowrap=True))
    return [Markup(line) for line in html.removesuffix("\n").split("\n")]
