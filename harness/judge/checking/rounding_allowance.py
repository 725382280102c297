"""How far from an accurate run an element may be: about as far as the reference is, on values of that size.

The reference's error on a large value says nothing of a small one, so errors are pooled by binary exponent.
"""

import math
from dataclasses import dataclass

import torch

from harness.judge.checking.elements import widened

_SAMPLED_ELEMENTS = 1 << 20
# Exponents beyond these count as these. Zero is below them all.
_LOWEST, _HIGHEST = -150, 130
# A pool grows to take in other sizes until it has this many values: an eighth of all, within these bounds.
_FEWEST_POOLED, _MOST_POOLED = 16, 256
# Two computations of the same precision do not have the same worst error. The bound by the mean keeps one
# stray element, such as a rounding that fell the other way, from excusing its whole pool.
_TIMES_WORST, _TIMES_MEAN, _TIMES_OWN = 3.0, 32.0, 2.0


@dataclass(frozen=True)
class _Errors:
    """The reference's errors on the values of one size."""

    size: int
    count: int
    total: float
    worst: float
    worst_beyond_rtol: float
    """An error that is small for its own value is not lent to smaller values."""


class RoundingAllowance:
    def __init__(self, rough: torch.Tensor, accurate: torch.Tensor, rtol: float) -> None:
        """Takes flat tensors."""
        # An odd step does not fall into step with rows whose length is a power of two.
        step = len(rough) // _SAMPLED_ELEMENTS | 1
        errors = _errors_by_size(widened(rough[::step]), widened(accurate[::step]), rtol)
        wanted = min(max(sum(it.count for it in errors) // 8, _FEWEST_POOLED), _MOST_POOLED)
        table = [_pooled(errors, size, wanted) for size in range(_HIGHEST - _LOWEST + 2)]
        self._table = torch.tensor(table, dtype=torch.float64, device=accurate.device)

    def of(self, rough: torch.Tensor, accurate: torch.Tensor) -> torch.Tensor:
        own = (rough - accurate).abs().nan_to_num_(0, 0)
        return torch.maximum(self._table.to(own.dtype)[_size_of(accurate)], _TIMES_OWN * own)


def _size_of(values: torch.Tensor) -> torch.Tensor:
    magnitudes = values.abs().nan_to_num_(0, 0)
    sizes = torch.frexp(magnitudes).exponent.clamp_(_LOWEST, _HIGHEST) - _LOWEST + 1
    return sizes.masked_fill_(magnitudes == 0, 0)


def _errors_by_size(rough: torch.Tensor, accurate: torch.Tensor, rtol: float) -> list[_Errors]:
    sizes = _size_of(accurate).long()
    errors = (rough - accurate).abs().nan_to_num_(0, 0).double()
    beyond = errors * (errors > rtol * accurate.abs())
    blank = errors.new_zeros(_HIGHEST - _LOWEST + 2)
    # Exact zeros, as after a ReLU, have no error to show and so do not count towards a pool.
    counted = ((sizes > 0) | (errors > 0)).double()
    reductions = ((counted, "sum"), (errors, "sum"), (errors, "amax"), (beyond, "amax"))
    columns = [blank.scatter_reduce(0, sizes, values, how).tolist() for values, how in reductions]
    rows = enumerate(zip(*columns, strict=True))
    return [_Errors(size, int(count), *figures) for size, (count, *figures) in rows if count]


def _pooled(errors: list[_Errors], size: int, wanted: int) -> float:
    count, total, worst = 0, 0.0, 0.0
    for it in sorted(errors, key=lambda it: abs(it.size - size)):
        if count >= wanted and abs(it.size - size) > 1:
            break
        count, total = count + it.count, total + it.total
        worst = max(worst, it.worst if it.size <= size + 1 else it.worst_beyond_rtol)
    return min(_TIMES_WORST * worst, _TIMES_MEAN * total / count if count else math.inf)
