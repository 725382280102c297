"""The words for a comparison and for a problem's proof."""

from harness.schema.comparison import Ratio
from harness.schema.verification import Headroom, Shortcut


def ratio_in_words(row: Ratio) -> str:
    if not row.measurable:
        return "no measurable difference"
    return f"B is {1 / row.ratio:.2f}x faster" if row.second_is_faster else f"A is {row.ratio:.2f}x faster"


def headroom_cells(row: Headroom) -> tuple[object, ...]:
    factor = "-" if row.factor is None else f"{row.factor:,.{0 if row.factor >= 10 else 1}f}x"
    error = f"{row.rounding_error:.1e}" if row.rounding_error else "none"
    return row.dtype, row.tolerance or "own checker", error, factor, row.suggested


def shortcut_sentence(shortcut: Shortcut) -> str:
    outcome = "would pass" if shortcut.cases_passed == shortcut.cases else "would fail"
    count = f"{shortcut.cases_passed} of {shortcut.cases}"
    return f"{shortcut.precision} {outcome}: it passes {count} cases with float32 inputs."
