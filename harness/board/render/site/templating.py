"""The Jinja environment. Whatever a template prints is escaped, and has no control codes."""

import shlex
from pathlib import Path

import jinja2

from harness.board.render import figures
from harness.board.render.site import charts, entry_view, problem_view
from harness.board.render.site.highlight import highlighted
from harness.board.render.site.statement import statement_html
from harness.board.shapes import full_record
from harness.board.standings import points_in
from harness.schema.text import printable
from harness.store.names import shown_name

TEMPLATES = Path(__file__).parent / "templates"
STYLES = Path(__file__).parent / "styles"
STYLE_SHEETS = ("base.css", "boards.css", "source.css")


def environment(*more_templates: Path) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([TEMPLATES, *more_templates]),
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
        highlighted=highlighted,
        statement=statement_html,
    )
    templates.globals.update(
        charts=charts,
        duel=entry_view.duel,
        line_anchors=entry_view.line_anchors,
        full_record=full_record,
        points_in=points_in,
        rules_in_words=problem_view.rules_in_words,
        score_in_words=problem_view.score_in_words,
        # The live pages give these for each reader.
        layout="static.html",
        own_author=None,
        source_is_open=True,
    )
    return templates
