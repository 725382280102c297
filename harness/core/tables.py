"""A table of plain text, which the terminal, a page or GitHub's Markdown can show."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.core.text import one_line

# An underscore inside a word is not markup, and problem names are full of them, so it is left alone.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= )|(?<=\d)[.)](?= )|#")
# GitHub detects mentions, references, emoji and URLs after it has removed escapes, so an invisible word
# joiner is inserted to break them up.
_FOUND_LATER = re.compile(r"@(?=\w)|#(?=\d)|:(?=//|[-+\w]+:)|\bwww(?=\.)", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    heading: str
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    cells: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


def escaped(text: str) -> str:
    """As Markdown in which users' text cannot become markup, a link or a mention."""
    text = _FOUND_LATER.sub("\\g<0>\u2060", one_line(text))
    return _MARKUP.sub(r"\\\g<0>", text)


def as_markdown(heading: str, lines: Iterable[str], tables: Iterable[Table]) -> str:
    blocks = [f"# {escaped(heading)}", *map(escaped, lines)]
    for table in tables:
        rows = [
            [escaped(column.heading) for column in table.columns],
            ["--:" if column.numeric else ":--" for column in table.columns],
            *([escaped(cell) for cell in row] for row in table.cells),
        ]
        blocks += [f"## {escaped(table.title)}", "\n".join(f"| {' | '.join(row)} |" for row in rows)]
        blocks += map(escaped, table.notes)
    return "\n\n".join(blocks)
