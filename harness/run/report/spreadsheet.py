"""A report's rows as CSV."""

import csv
import io
from collections import Counter
from collections.abc import Sequence

from harness.core.text import one_line
from harness.run.report.report import Row

_FIELDS = (
    "file",
    "id",
    "problem",
    "verdict",
    "language",
    "score_us",
    "baseline_us",
    "speedup",
    "cause",
    "message",
)
_COLUMNS = (*_FIELDS, "second_look", "group")
_MOST_NOTES = 100


def as_csv(rows: Sequence[Row]) -> bytes:
    notes = [key for key, _ in Counter(key for row in rows for key in row.notes).most_common(_MOST_NOTES)]
    # Excel reads UTF-8 only after a byte-order mark.
    with io.TextIOWrapper(raw := io.BytesIO(), "utf-8-sig", newline="", write_through=True) as text:
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_inert, [*_COLUMNS, *(f"notes.{it}" if it in _COLUMNS else it for it in notes)]))
        for row in rows:
            cells = [*(getattr(row, name) for name in _FIELDS), "; ".join(row.second_look), row.group.name]
            writer.writerow(map(_inert, [*cells, *map(row.notes.get, notes)]))
        return raw.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    text = one_line(cell)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
