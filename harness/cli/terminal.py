"""The two output streams. Markup is off in both, so users' text stays text."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.schema.codec import encode
from harness.schema.result import SCHEMA
from harness.schema.tasks import Progress
from harness.schema.text import printable

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)
if not out.is_terminal:
    # In a pipe or a log there is no edge to wrap at.
    out.width = max(out.width, 160)


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def say(*parts: str | Text, style: str = "", console: Console = out) -> None:
    """One line that is never wrapped, so that paths and commands can be copied."""
    line = Text.assemble(*(part if isinstance(part, Text) else text(part) for part in parts), style=style)
    console.print(line, soft_wrap=True)


def complain(message: str) -> None:
    say(text("error: ", "bold red"), message, console=err)


def warn(message: str) -> None:
    say(text("warning: ", "yellow"), message, console=err)


def print_json(value: Any) -> None:
    click.echo(json.dumps({"schema": SCHEMA} | encode(value), allow_nan=False))


def table(*columns: str, title: str | None = None) -> Table:
    """A heading that starts with `>` makes a right-aligned column."""
    heading = text(title, "bold") if title else None
    made = Table(
        title=heading, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    for column in columns:
        made.add_column(
            column.lstrip(">"), justify="right" if column.startswith(">") else "left", overflow="fold"
        )
    return made


def ratio(numerator: float | None, denominator: float | None) -> str:
    return f"{numerator / denominator:.2f}x" if numerator and denominator else "-"


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[Progress], None]]:
    """A live line on a terminal; elsewhere, one line on stderr for each phase."""
    if not err.is_terminal:
        phases: set[str] = set()

        def log_phase(step: Progress) -> None:
            if (phase := step.text.partition(" ")[0]) not in phases:
                phases.add(phase)
                say(f"{title}: {phase if step.total else step.text}", console=err)

        yield log_phase
        return
    with err.status(text(title)) as status:

        def update(step: Progress) -> None:
            count = f" ({step.done + 1}/{step.total})" if step.total else ""
            status.update(text(f"{title}: {step.text}{count}"))

        yield update
