"""A comparison, for a person."""

from harness.board.render.figures import microseconds
from harness.cli import terminal
from harness.feedback.reports import ratio_in_words
from harness.schema.comparison import Comparison


def show_comparison(comparison: Comparison) -> None:
    terminal.say(terminal.text("A ", "bold"), comparison.first)
    terminal.say(terminal.text("B ", "bold"), comparison.second)
    table = terminal.table("shape", ">A us", ">B us", ">B / A", ">95% interval", "")
    for row in (*comparison.shapes, comparison.overall):
        table.add_row(
            terminal.text(row.label),
            *map(microseconds, (row.first_us, row.second_us)),
            f"{row.ratio:.3f}",
            f"{row.interval[0]:.3f}-{row.interval[1]:.3f}",
            ratio_in_words(row),
            style="bold" if row is comparison.overall else None,
        )
    terminal.out.print(table)
