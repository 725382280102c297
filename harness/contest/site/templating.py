"""The Jinja environment. Whatever a template prints is escaped, and has no control codes."""

import base64
import functools
import hashlib
import shlex
from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from harness.contest.board.shapes import shape_times
from harness.contest.board.standings import points_in
from harness.contest.site import charts
from harness.contest.site.highlight import listings
from harness.contest.store.names import shown_name
from harness.core import figures
from harness.core.score import Scoring
from harness.core.text import printable

_FOLDER = Path(__file__).parent
_STYLE = "".join(path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("styles/*.css")))
STYLE_SOURCE = f"'sha256-{base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()}'"
"""The hash by which a content security policy allows each page's inline style sheet."""


@functools.cache
def environment(*more_templates: Path) -> jinja2.Environment:
    """It is kept, since compiling the templates takes longer than drawing a small site."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([_FOLDER / "templates", *more_templates]),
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
        gap=figures.gap,
        shown=shown_name,
        shell_word=shlex.quote,
        statement=statement_html,
    )
    templates.globals.update(
        style=Markup(_STYLE),
        style_source=Markup(STYLE_SOURCE),
        charts=charts,
        shape_times=shape_times,
        listings=listings,
        points_in=points_in,
        scoring_of=Scoring.of,
        # The server's pages override these for each reader.
        layout="base.html",
        own_author=None,
        now=None,
    )
    templates.globals.update(parts=templates.get_template("parts.html").module)
    return templates


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://"))


_MARKDOWN = _Markdown("commonmark", {"html": False}).enable("table").disable("image")


@functools.lru_cache(maxsize=64)
def statement_html(statement: str) -> Markup:
    """A problem's statement is untrusted, so raw HTML and images are disabled."""
    tokens = _MARKDOWN.parse(printable(statement))
    # The page has the title already.
    if tokens and tokens[0].tag == "h1":
        del tokens[:3]
    for token in tokens:
        if token.type.startswith("heading_"):
            token.tag = "h3" if token.tag in ("h1", "h2") else "h4"
        # A column's alignment comes as a style, which the content security policy forbids.
        if alignment := token.attrs.pop("style", None):
            token.attrs["class"] = str(alignment).removeprefix("text-align:")
    return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))
