"""A report on batches as pages: an index, and every entry's feedback and code."""

import bisect
import functools
import pickle
from collections.abc import Callable, Sequence
from typing import IO

from harness.contest.board.boards import Leaderboard
from harness.contest.site.charts import Axis
from harness.contest.site.site import Links, Site
from harness.contest.site.templating import environment
from harness.contest.store.competition import Competition
from harness.core.verdict import Verdict
from harness.run.batch.result_lines import Line
from harness.run.report import tables
from harness.run.report.report import Group, Report, Row

_ENTRIES_PER_PAGE, _MOST_LISTED, _MOST_CURVES = 100, 200, 6
# Colouring takes about a hundred times as long as the rest of an entry's work.
_MOST_COLOURED_CHARACTERS = 3_000_000


class ReportPages:
    """Keeps the entries' text in the scratch file `spool`, since it may not fit in memory."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._offsets, self._characters = spool, list[int](), 0

    def keep(self, line: Line) -> None:
        self._offsets.append(self._spool.tell())
        self._characters += sum(map(len, line.files.values()))
        pickle.dump((line.result.feedback(), line.result.replay, line.files), self._spool)

    def pages(self, report: Report) -> dict[str, Callable[[], str]]:
        """Each page's renderer, by file name. The index is last, so that it never links to a missing page."""
        rest = [it for it in report.rows if it.verdict is Verdict.ACCEPTED and not it.second_look]
        rest.sort(key=lambda it: -(it.speedup or 0))
        ordered = [*(row for rows in report.failures for row in rows), *report.second_look, *rest]
        chunks = [ordered[at : at + _ENTRIES_PER_PAGE] for at in range(0, len(ordered), _ENTRIES_PER_PAGE)]
        # `write_pages` removes names of this form that an earlier, longer report left behind.
        names = [f"entry-page-{number:012}.html" for number in range(1, len(chunks) + 1)]
        page_of = {row.index: name for name, rows in zip(names, chunks, strict=True) for row in rows}
        values = {
            "site": Site(Leaderboard(Competition(name="Batch report"), (), ()), {}, Links()),
            "report": report,
            "accepted": rest,
            "link": lambda row: f"{page_of[row.index]}#r{row.index}",
            "text_of": self._text_of,
            "coloured": self._characters <= _MOST_COLOURED_CHARACTERS,
        }
        entries, index = (environment().get_template(f"report{it}.html").render for it in ("_entries", ""))
        pages: dict[str, Callable[[], str]] = {
            name: functools.partial(entries, values, rows=chunks[at], at=at, names=names)
            for at, name in enumerate(names)
        }
        overview = {"tables": tables, "most": _MOST_LISTED, "chart": _curves(report.groups)}
        return pages | {"index.html": functools.partial(index, values | overview)}

    def _text_of(self, row: Row) -> object:
        self._spool.seek(self._offsets[row.index])
        return pickle.load(self._spool)


def _curves(groups: Sequence[Group]) -> tuple[Axis, Axis, list[tuple[str, str]]] | None:
    """The axes of p and of percent, and each group's name and points. None if nothing was timed."""
    curves = [
        (it.name, it.tally.fast_p_curve()) for it in [it for it in groups if it.summary.timed][:_MOST_CURVES]
    ]
    if not curves:
        return None
    # The fastest twentieth may run off the chart, so that the rest can be told apart.
    across = Axis.reaching(max(2, *(curve[len(curve) * 19 // 20][0] for _, curve in curves)))
    up = Axis.reaching(min(100, max(100 * curve[0][1] for _, curve in curves)))

    def point(curve: list[tuple[float, float]], p: float) -> str:
        above = bisect.bisect_right(curve, p, key=lambda it: it[0])
        return f"{across.share(p)},{100 - up.share(100 * curve[above][1] if above < len(curve) else 0):.2f}"

    ps = [across.end * step / 500 for step in range(501)]
    return across, up, [(name, " ".join(point(curve, p) for p in ps)) for name, curve in curves]
