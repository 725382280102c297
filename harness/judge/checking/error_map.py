"""Drawing where an output is wrong, as a few lines of text. Each character stands for a block of elements."""

import itertools
from collections.abc import Sequence

import numpy
import torch

from harness.judge.checking.tensor_stats import numbers

RIGHT, SLIGHTLY_WRONG, WRONG, NOT_FINITE = range(4)
SLIGHT_SHARE = 0.03
"""A slight error is within this fraction of |expected| + rms(expected)."""
_ROWS, _CLOSE_UP_ROWS, _COLUMNS = 8, 4, 64
# A few elements of a wrong block match by chance.
_NEARLY_ALL = 0.8
_KEY = {
    ".": "right",
    "#": "wrong",
    "+": "partly wrong",
    "~": f"off by under {SLIGHT_SHARE:.0%}",
    "N": "has NaN or inf",
}


def draw(grades: torch.Tensor, hits: Sequence[torch.Tensor], names: Sequence[str]) -> str:
    """`grades` has one of the grades above for each element. `hits` marks each axis's indices with errors."""
    if not (axes := [axis for axis, size in enumerate(grades.shape) if size > 1]):
        return ""
    across = axes.pop()
    # Down the page goes the axis on which the errors are most confined, or else the next to last.
    down = min(axes[::-1], key=lambda axis: int(hits[axis].count_nonzero()) / len(hits[axis]), default=None)
    if down is None:
        grades, names, across, down = grades[None], ["", *names], across + 1, 0
    planes = grades.movedim((down, across), (-2, -1))
    height, width = _step(planes.shape[-2], _ROWS), _step(planes.shape[-1], _COLUMNS)
    rows = _rows(planes, height, width)
    heading = f"Map: {names[across]} 0 to {planes.shape[-1] - 1} across"
    heading += f", {width:,} to a character" * (width > 1) + f"; {names[down]} down" * bool(names[down])
    lines = [heading, *_labelled(rows, range(planes.shape[-2]), height)]
    # A block hides a stride, so the first that is partly wrong is also drawn element by element.
    if partly := [(at * height, row.index("+") * width) for at, row in enumerate(rows) if "+" in row]:
        top, left = partly[0]
        block = planes[..., top : top + height, left : left + width]
        *others, row, column = map(int, numpy.unravel_index(int(block.argmax()), tuple(block.shape)))
        top, left = (top + row) // _CLOSE_UP_ROWS * _CLOSE_UP_ROWS, (left + column) // _COLUMNS * _COLUMNS
        plane = planes[tuple(others)]
        window = plane[top : top + _CLOSE_UP_ROWS, left : left + _COLUMNS]
        lines.append(f"Close-up: {names[across]} {left} to {left + window.shape[1] - 1}")
        lines += _labelled(close_up := _rows(window, 1, 1), range(top, len(plane))[:_CLOSE_UP_ROWS], 1)
        rows += close_up
    key = "   ".join(f"{mark} {meaning}" for mark, meaning in _KEY.items() if mark in "".join(rows))
    return "\n".join([*lines, f"Key: {key}"])


def _step(size: int, most: int) -> int:
    """A power of two, so that the edges of a kernel's tiles fall between characters."""
    return 1 << ((size - 1) // most).bit_length()


def _rows(planes: torch.Tensor, height: int, width: int) -> list[str]:
    rows, others = [], tuple(range(planes.dim() - 1))
    for band in planes.split(height, -2):
        blocks = band.split(width, -1)
        worst = numbers(it.max() for it in band.amax(others).split(width))
        counts = numbers(block.count_nonzero() for block in blocks)
        rows.append("".join(map(_mark, blocks, worst, counts)))
    return rows


def _mark(block: torch.Tensor, worst: int, wrong: int) -> str:
    return "+" if worst == WRONG and wrong < _NEARLY_ALL * block.numel() else ".~#N"[worst]


def _labelled(rows: list[str], indices: range, height: int) -> list[str]:
    """Equal rows are drawn once, beside all the indices that they stand for."""
    lines, done = [], 0
    for row, equal in itertools.groupby(rows):
        covered = indices[done : (done := done + height * len(list(equal)))]
        label = f"{covered[0]}-{covered[-1]}" if len(covered) > 1 else str(covered[0])
        lines.append((label if len(indices) > 1 or indices[0] else "", row))
    width = max(len(label) for label, _ in lines)
    return [f"  {label:>{width}} {row}" for label, row in lines]
