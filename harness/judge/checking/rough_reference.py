"""Comparing with a reference that runs at the entry's own precision, and so has an error of its own."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from harness.formats.binding import Binding, RoughReference
from harness.judge.checking.checker import Question
from harness.judge.checking.elements import (
    Expected,
    Mismatch,
    compare,
    largest_difference,
    peak,
    tolerance_of,
)
from harness.runtime.torch_internals import tree_map
from harness.schema.problem import Check, Tolerance

# Shares of the answer's largest value. No allowance exceeds the first, so zeros never pass for being near.
_MOST_ALLOWED, _BEYOND_ROUNDING = 0.1, 0.25
# Two computations of the same precision do not have the same worst error.
_ERROR_FACTOR = 2.0


@dataclass(frozen=True)
class RoughChecker:
    binding: Binding
    standard: RoughReference

    def mismatch(self, question: Question, output: Any, *, explain: bool) -> Mismatch | None:
        rough, check = (
            self.binding.reference(question.data),
            self.binding.problem.check.for_case(question.case),
        )
        accurate = functools.partial(self.standard.run_accurately, question.data)
        return compare_with_rough(output, rough, accurate, check, explain=explain)

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        return tolerance_of(dtype, self.binding.problem.check)

    def precise_answer(self, question: Question) -> Any:
        self.binding.reference(question.data)
        return self.standard.run_accurately(question.data)


def compare_with_rough(
    got: Any, rough: Any, accurate: Callable[[], Any], check: Check, *, explain: bool
) -> Mismatch | None:
    """Right if it is near the reference, or about as near to a more accurate run as the reference is."""

    def against(allow: Callable[..., Expected], *trees: Any, explain: bool = False) -> Mismatch | None:
        def expect(leaf: Any, *others: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return leaf
            if not (leaf.is_floating_point() or leaf.is_complex()):
                return Expected(leaf, leaf.dtype)
            return allow(tolerance_of(leaf.dtype, check), leaf, *others)

        return compare(got, tree_map(expect, *trees), check, explain=explain)

    if against(_near, rough) is None:
        return None
    # The accurate run is slow, and is spared where rounding cannot be the explanation.
    if against(_roughly_near, rough) is None and against(_as_accurate, rough, accurate()) is None:
        return None
    return against(_near, rough, explain=explain)


def _near(tolerance: Tolerance, rough: torch.Tensor) -> Expected:
    atol = min(tolerance.atol, _MOST_ALLOWED * peak(rough))
    return Expected(rough, rough.dtype, Tolerance(tolerance.rtol, atol))


def _roughly_near(tolerance: Tolerance, rough: torch.Tensor) -> Expected:
    atol = tolerance.atol + _BEYOND_ROUNDING * peak(rough)
    return Expected(rough, rough.dtype, Tolerance(tolerance.rtol, atol))


def _as_accurate(tolerance: Tolerance, rough: torch.Tensor, accurate: torch.Tensor) -> Expected:
    error, most = largest_difference(rough, accurate), _MOST_ALLOWED * peak(accurate)
    # Where the true answer is zero, the reference's values are rounding noise, which no entry can match.
    atol = tolerance.atol if error >= most else min(tolerance.atol, most)
    return Expected(accurate, rough.dtype, Tolerance(tolerance.rtol, atol + min(_ERROR_FACTOR * error, most)))
