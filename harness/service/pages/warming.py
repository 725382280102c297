"""Doing a page's one-off work before its first reader comes.

After a restart everybody reloads at once, and each would otherwise compile the same templates and draw the
same boards.
"""

import logging

from harness.board.render.site.site import Site
from harness.service.contest import contest
from harness.service.pages.links import ServerLinks
from harness.service.pages.rendering import TEMPLATES
from harness.service.pages.starters import starters_for
from harness.service.redaction import public_problem

_log = logging.getLogger(__name__)


def warm_pages() -> None:
    for name in TEMPLATES.list_templates():
        TEMPLATES.get_template(name)
    snapshot = contest().public_snapshot()
    posed = {name: public_problem(it) for name, it in snapshot.problems.items()}
    site = Site(snapshot.leaderboard, posed, ServerLinks())
    for name in posed:
        try:
            starters_for(posed[name])
            # The static page needs no reader, and leaves its board, statement and reference in the caches.
            TEMPLATES.get_template("problem.html").render(site=site, name=name, layout="static.html")
        except Exception:
            _log.exception("The page of %a cannot be drawn.", name)
