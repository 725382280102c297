"""Putting a mask of wrong elements into words that point at the bug."""

from collections.abc import Sequence

import torch

_EXAMPLES = 6
_CHUNK = 1 << 24


def count(wrong: torch.Tensor) -> str:
    total = sum(int(part.count_nonzero()) for part in wrong.reshape(-1).split(_CHUNK))
    return f"{total:,} of {wrong.numel():,} elements"


def locate(wrong: torch.Tensor, axis_names: Sequence[str]) -> str:
    if wrong.all():
        return "that is, all of them"
    if len(axis_names) != wrong.dim():
        axis_names = [f"axis-{axis} index" for axis in range(wrong.dim())]
    clusters = []
    for axis, name in enumerate(axis_names):
        others = [other for other in range(wrong.dim()) if other != axis]
        hit = (wrong.any(dim=others) if others else wrong).nonzero().flatten()
        if cluster := _cluster(hit, wrong.shape[axis], name, is_last_axis=axis == wrong.dim() - 1):
            clusters.append(cluster)
    return ", and ".join(clusters) or "spread over every axis"


def _cluster(hit: torch.Tensor, size: int, name: str, *, is_last_axis: bool) -> str | None:
    first, last, many = int(hit[0]), int(hit[-1]), len(hit)
    if many == size:
        return None
    if last - first + 1 == many:
        span = f"{name} {first}" if many == 1 else f"{name} {first} to {last}"
        if first == 1 and last == size - 1:
            return f"in every {name} but the first"
        if first == 0 and last == size - 2 and many > 1:
            return f"in every {name} but the last"
        if first == 0:
            edge = " (the left edge)" if is_last_axis else ""
        elif last == size - 1 and first % 16 == 0:
            edge = " (the last tile)"
        else:
            edge = " (the right edge)" if last == size - 1 and is_last_axis else ""
        return f"only at {span} of {size}{edge}"
    for period in (1024, 512, 256, 128, 64, 32, 16, 8, 4, 2):
        offsets = (hit % period).unique()
        if size >= 2 * period and len(offsets) <= period // 2 and many >= len(offsets) * (size // period):
            # Prefer half the period, if the same pattern repeats within it.
            if 2 * len((hit % (period // 2)).unique()) == len(offsets):
                continue
            shown = ", ".join(map(str, offsets[:8].tolist())) + (", ..." if len(offsets) > 8 else "")
            return f"only where {name} mod {period} is {shown} (the same place in each tile)"
    return None


def examples(got: torch.Tensor, expected: torch.Tensor, wrong: torch.Tensor) -> str:
    """A table of the first few wrong elements, each with the entry's value and the expected one."""
    flat: list[int] = []
    for number, part in enumerate(wrong.reshape(-1).split(_CHUNK)):
        flat += (part.nonzero().flatten()[: _EXAMPLES - len(flat)] + number * _CHUNK).tolist()
        if len(flat) == _EXAMPLES:
            break
    indices = [tuple(map(int, torch.unravel_index(torch.tensor(at), wrong.shape))) for at in flat]
    rows = [("index", "got", "expected")]
    rows += [(str(list(index)), _number(got[index]), _number(expected[index])) for index in indices]
    width = max(len(row[0]) for row in rows)
    lines = [f"{index:<{width}}  {ours:>16}  {theirs:>16}" for index, ours, theirs in rows]
    if any(ours == "nan" for _, ours, _ in rows):
        lines.append("A NaN often marks an element that was never written, or a read outside an input.")
    return "\n".join(lines)


def _number(element: torch.Tensor) -> str:
    value = element.item()
    return f"{value:.9g}" if isinstance(value, float) else str(value)
