"""The two output streams. Markup is off in both, so users' text stays text."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.core import tables
from harness.core.codec import encode
from harness.core.result import SCHEMA
from harness.core.text import one_line, printable

if TYPE_CHECKING:
    # Importing these loads every task's types, which would slow down `kh leaderboard`.
    from harness.core.tasks import OnProgress, Progress

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)
if not out.is_terminal:
    # A pipe or a log has no screen width, so avoid wrapping at the default one.
    out.width = max(out.width, 160)


def text(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(printable(str(value)), style)


def say(*parts: str | Text, style: str = "", console: Console = out) -> None:
    """One line that is never wrapped, so that paths and commands can be copied."""
    console.print(Text.assemble(*map(text, parts), style=style), soft_wrap=True)


def complain(message: str) -> None:
    say(text("error: ", "bold red"), message, console=err)


def warn(message: str) -> None:
    say(text("warning: ", "yellow"), message, console=err)


def print_plain(value: str) -> None:
    """Text for a program or a model: its tabs and spaces stay as they are."""
    click.echo(printable(value))


def print_json(value: Any) -> None:
    click.echo(json.dumps({"schema": SCHEMA} | encode(value), allow_nan=False))


def print_table(
    headings: Sequence[str],
    rows: Iterable[Iterable[object]],
    *,
    title: str = "",
    total: Iterable[object] = (),
) -> None:
    """A heading that starts with `>` makes a right-aligned column. `total` is a last row, in bold."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_header=any(headings))
    table.title, table.title_justify = text(title, "bold"), "left"
    for it in headings:
        table.add_column(it.lstrip(">"), justify="right" if it.startswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    if total:
        table.add_row(*map(text, total), style="bold")
    out.print(table)


def print_long_table(table: tables.Table) -> None:
    """It is laid out by hand, because rich takes over a millisecond a row."""
    headings = [column.heading for column in table.columns]
    rows = [[_one_line(cell) for cell in row] for row in (headings, *table.cells)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def line(row: list[str]) -> str:
        padded = (
            (" " * (width - _width(cell)) + cell) if column.numeric else cell + " " * (width - _width(cell))
            for cell, width, column in zip(row, widths, table.columns, strict=True)
        )
        return "  ".join(padded).rstrip()

    lines = [click.style(_one_line(table.title), bold=True), "", line(rows[0])]
    lines += ["  ".join("-" * width for width in widths), *map(line, rows[1:])]
    lines += [click.style(_one_line(note), dim=True) for note in table.notes]
    click.echo("\n".join(lines) + "\n")


def _one_line(text: str) -> str:
    return text if text.isprintable() else one_line(text)


def _width(cell: str) -> int:
    return len(cell) if cell.isascii() else cell_len(cell)


@contextlib.contextmanager
def progress() -> Iterator["OnProgress"]:
    """A live line on a terminal; elsewhere, one line on stderr for each phase."""
    phases: set[tuple[str, str]] = set()
    with err.status("") if err.is_terminal else contextlib.nullcontext() as status:

        def show(step: "Progress") -> None:
            phase = step.text.partition(" ")[0]
            if step.kind == "warning":
                warn(step.text)
            elif step.kind == "note":
                say(step.text, console=err)
            elif status:
                count = f" ({step.done + 1}/{step.total})" if step.total else ""
                status.update(text(f"{step.subject}: {step.text}{count}"))
            elif (step.subject, phase) not in phases:
                phases.add((step.subject, phase))
                say(f"{step.subject}: {phase if step.total else step.text}", console=err)

        yield show
