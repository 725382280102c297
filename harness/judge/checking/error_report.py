"""Describing an output's wrong elements, in a phrase, a map and a few examples that point at the bug.

An output may have billions of elements, so this takes a byte for each, and never lists their indices.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy
import torch

from harness.judge.checking import error_map
from harness.judge.checking.tensor_stats import (
    chunks_of,
    count_marked,
    is_inexact,
    paired_chunks,
    rms,
    widened,
)

_EXAMPLES = 6
_TILES = [1 << power for power in range(4, 13)]
_PERIODS = [1 << power for power in range(1, 11)]


class ErrorReport(NamedTuple):
    wrong: int
    place: str
    """Starts with a comma. Empty unless the errors form a pattern that a few words can name."""
    detail: str


def describe(
    got: torch.Tensor, expected: torch.Tensor, masks: Iterable[torch.Tensor], names: Sequence[str] = ()
) -> ErrorReport:
    """`masks` marks the wrong elements of each chunk. `names` are those of the axes."""
    grades = _grades(got, expected, masks)
    if len(names) != got.dim():
        names = (
            [f"axis-{axis} index" for axis in range(got.dim())] if got.dim() > 1 else ["index"] * got.dim()
        )
    axes = range(got.dim())
    hits = [(grades.amax([it for it in axes if it != axis]) if axes[1:] else grades) > 0 for axis in axes]
    phrases = (_pattern(hits[axis], names[axis], is_last_axis=axis == axes[-1]) for axis in axes)
    count, place = _count(grades), ", and ".join(filter(None, phrases))
    place = "that is, all of them" if count == got.numel() else place
    flat = itertools.islice(_positions(grades), _EXAMPLES)
    first = [tuple(map(int, numpy.unravel_index(at, tuple(got.shape)))) for at in flat]
    parts = error_map.draw(grades, hits, names), _examples(got, expected, first)
    return ErrorReport(count, place and f", {place}", "\n".join(filter(None, parts)))


def _grades(got: torch.Tensor, expected: torch.Tensor, masks: Iterable[torch.Tensor]) -> torch.Tensor:
    grades = torch.zeros(got.shape, dtype=torch.uint8, device=got.device)
    scale = rms(expected) if is_inexact(got) else None
    for part, wrong, pair in zip(chunks_of(grades), masks, paired_chunks(got, expected), strict=True):
        if not wrong.any():
            continue
        part.fill_(error_map.WRONG)
        if scale is not None:
            ours, theirs = map(widened, pair)
            # The grades on either side of WRONG. Sums are much quicker than masked fills.
            part += ~(ours.abs() < torch.inf)
            part -= ((ours - theirs).abs() < error_map.SLIGHT_SHARE * (theirs.abs() + scale)).byte()
        part *= wrong
    return grades


def _count(marks: torch.Tensor) -> int:
    return count_marked(chunks_of(marks))


def _positions(marks: torch.Tensor) -> Iterator[int]:
    """The flat indices of the first few elements of each chunk that are not zero."""
    parts = chunks_of(marks)
    for number, part in enumerate(parts):
        yield from (part.nonzero().flatten()[:_EXAMPLES] + number * len(parts[0])).tolist()


def _pattern(hit: torch.Tensor, name: str, *, is_last_axis: bool) -> str | None:
    """`hit` marks the indices along one axis that have a wrong element."""
    size, many, first = len(hit), _count(hit), next(_positions(hit))
    if many == size:
        return None
    if not hit[first : (last := first + many - 1) + 1].all():
        return _repeating(hit, name)
    if first == 1 and last == size - 1:
        return f"in every {name} but the first"
    if first == 0 and last == size - 2 and many > 1:
        return f"in every {name} but the last"
    return f"only at {name} {_span(first, last)} of {size}{_edge(first, last, size, is_last_axis)}"


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {last}"


def _edge(first: int, last: int, size: int, is_last_axis: bool) -> str:
    if first and last == size - 1 and any(first == last // tile * tile for tile in _TILES):
        return " (the last tile)"
    if not is_last_axis or 4 * (last - first) > size:
        return ""
    return " (the left edge)" if first == 0 else " (the right edge)" if last == size - 1 else ""


def _repeating(hit: torch.Tensor, name: str) -> str | None:
    """Describes the shortest tile size at which every whole tile is wrong at the same offsets."""
    for period in (it for it in _PERIODS if 2 * it <= len(hit)):
        whole = len(hit) // period * period
        tile, rest = hit[:period], hit[whole:]
        offsets = tile.nonzero().flatten().tolist()
        fits = 0 < len(offsets) <= period // 2 and not (rest > tile[: len(rest)]).any()
        if fits and torch.equal(hit[period:whole], hit[: whole - period]):
            shown = ", ".join(map(str, offsets))
            if len(offsets) > 4:
                if offsets[-1] - offsets[0] >= len(offsets):
                    return None
                shown = _span(offsets[0], offsets[-1])
            each = "each tile" if rest.any() or not len(rest) else "each whole tile"
            return f"only where {name} mod {period} is {shown} (the same place in {each})"
    return None


def _examples(got: torch.Tensor, expected: torch.Tensor, indices: Sequence[tuple[int, ...]]) -> str:
    rows = [("index", "got", "expected")]
    rows += [(str(list(index)), _number(got[index]), _number(expected[index])) for index in indices]
    width = max(len(row[0]) for row in rows)
    room = max(16, *(len(number) for row in rows for number in row[1:]))
    lines = [f"{index:<{width}}  {ours:>{room}}  {theirs:>{room}}" for index, ours, theirs in rows]
    if any(ours == "nan" for _, ours, _ in rows):
        lines.append("A NaN often marks an element that was never written, or a read outside an input.")
    return "\n".join(lines)


def _number(element: torch.Tensor) -> str:
    value = element.item()
    # Nine digits tell any two float32 values apart, but not two float64 ones.
    return f"{value:.9g}" if isinstance(value, float) and element.dtype != torch.float64 else str(value)
