"""Comparing an output with the expected one: structure, shape, dtype, and every element."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from harness.core.errors import ProblemError
from harness.core.problem import Check, Tolerance
from harness.judge.checking import error_report
from harness.judge.checking.tensor_stats import is_inexact, numbers, paired_chunks, rms, widened
from harness.runtime.torch_internals import tree_leaves

Excuse = Callable[[torch.Tensor, slice], torch.Tensor]
"""A second way to be right. It takes a chunk of the flat output and its slice, and masks what it accepts."""
ANY_NUMBER = object()
# The quick test rounds differently, so it keeps clear of the tolerance's edge.
_WELL = 0.999


@dataclass(frozen=True)
class Expected:
    values: torch.Tensor
    """Possibly in a higher precision than the entry must return."""
    dtype: torch.dtype
    tolerance: Tolerance | None = None
    """Overrides the problem's tolerance."""
    excuses: Sequence[Excuse] = ()
    form_only: bool = False
    """Compare the shape and the dtype, but not the values."""


@dataclass(frozen=True)
class Foreign:
    """Stands in for a part of an entry's output that is not a plain tensor, container or number."""

    description: str


class WithWrites(NamedTuple):
    """The answer of a call that also writes to its inputs or its model. `writes` holds those by name."""

    output: Any
    writes: dict[str, Any]


@dataclass(frozen=True)
class Mismatch:
    summary: str
    detail: str = ""
    passing_tolerance: float | None = None


class OtherRun:
    """Another run of the reference, whose values are right too. It is made only when an element needs it."""

    def __init__(self, run: Callable[[], Any]) -> None:
        self.leaves = functools.cache(lambda: tree_leaves(run()))

    def excuse(self, leaf_index: int, tolerance: Tolerance) -> Excuse:
        def matches(got: torch.Tensor, where: slice) -> torch.Tensor:
            values = self.leaves()[leaf_index].reshape(-1)[where].to(got.device)
            if values.shape != got.shape:
                return torch.zeros_like(got, dtype=torch.bool)
            return ~torch.cat(list(wrong_elements(got, values, tolerance)))

        return matches


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def compare(
    got: Any,
    expected: Any,
    check: Check,
    axes: Sequence[str] = (),
    name: str = "output",
    *,
    explain: bool = True,
) -> Mismatch | None:
    """`expected` is a tree of Expected and plain numbers. A list is accepted in place of a tuple.

    `explain` adds where the wrong elements lie, which costs far more than finding that there are some.
    """
    if isinstance(expected, Expected):
        if not isinstance(got, torch.Tensor):
            return Mismatch(f"the {name} is {_kind(got)}, not a tensor")
        tolerance = expected.tolerance or tolerance_of(expected.dtype, check)
        return _compare_tensor(got, expected, tolerance, axes, name, explain)
    if isinstance(expected, WithWrites):
        mismatch = compare(got.output, expected.output, check, axes, explain=explain)
        return mismatch or _compare_writes(got.writes, expected.writes, check, explain)
    if isinstance(expected, tuple | list):
        if not isinstance(got, tuple | list) or len(got) != len(expected):
            return Mismatch(f"the {name} is {_kind(got)}, not a tuple of {len(expected)}")
        fields = getattr(expected, "_fields", ())
        if fields and sorted(fields) == sorted(getattr(got, "_fields", ())):
            parts = [(repr(field), getattr(got, field), getattr(expected, field)) for field in fields]
        else:
            parts = [(str(index), got[index], item) for index, item in enumerate(expected)]
    elif isinstance(expected, dict):
        keys = sorted(map(str, expected))
        if not isinstance(got, dict) or sorted(got) != keys:
            return Mismatch(f"the {name} is {_kind(got)}, not a dict with the keys {keys}")
        parts = [(repr(key), got[str(key)], item) for key, item in expected.items()]
    else:
        return _compare_scalar(got, expected, check, name)
    mismatches = (
        compare(item, wanted, check, axes, f"{name}[{key}]", explain=explain) for key, item, wanted in parts
    )
    return next(filter(None, mismatches), None)


def _compare_writes(
    got: dict[str, Any], expected: dict[str, Any], check: Check, explain: bool
) -> Mismatch | None:
    for name, wanted in expected.items():
        if got[name] is None:
            return Mismatch(f"the reference updates the {name}, and the entry has no such tensor")
        if mismatch := compare(got[name], wanted, check, (), name, explain=explain):
            return Mismatch(f"the reference writes to the {name}, and {mismatch.summary}", mismatch.detail)
    return None


def tolerance_of(dtype: torch.dtype, check: Check) -> Tolerance:
    if not (dtype.is_floating_point or dtype.is_complex):
        return Tolerance()
    if (tolerance := check.tolerance_for(dtype_name(dtype))) is None:
        raise ProblemError(
            f"The problem gives no tolerance for {dtype_name(dtype)}. Add it to check.tolerance."
        )
    return tolerance


def _absolute_part(tolerance: Tolerance, expected: torch.Tensor) -> float:
    """It is infinite if the values are so large that their rms overflows."""
    return tolerance.atol + (tolerance.rms * rms(expected) if tolerance.rms else 0.0)


def is_well_within(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> bool:
    """A quick way to accept most right answers. If it says no, `wrong_elements` decides."""
    if not (is_inexact(got) and got.numel()):
        return False
    atol = _absolute_part(tolerance, expected)
    excesses = (
        (widened(ours) - (wide := widened(theirs))).abs().sub_(wide.abs(), alpha=_WELL * tolerance.rtol).max()
        for ours, theirs in paired_chunks(got, expected)
    )
    # NaN fails this comparison, and an infinity on either side gives NaN or infinity.
    return math.isfinite(atol) and all(excess <= _WELL * atol for excess in numbers(excesses))


def wrong_elements(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> Iterator[torch.Tensor]:
    """A mask for each chunk of the flattened tensors. NaN and infinity match only themselves."""
    atol = _absolute_part(tolerance, expected)
    for got_part, expected_part in paired_chunks(got, expected):
        if not is_inexact(got):
            yield got_part != expected_part
            continue
        wide = widened(expected_part)
        ours = got_part.to(wide.dtype)
        right = (ours - wide).abs() <= wide.abs().mul_(tolerance.rtol).add_(atol).nan_to_num_(-1, -1)
        if not right.all():
            # The answer may itself be NaN, infinite, or beyond the range of the entry's dtype.
            rounded = wide.to(got.dtype).to(wide.dtype)
            right |= (rounded.isinf() & (ours == rounded)) | (ours.isnan() & wide.isnan())
        yield right.logical_not_()


def _compare_tensor(
    got: torch.Tensor, expected: Expected, tolerance: Tolerance, axes: Sequence[str], name: str, explain: bool
) -> Mismatch | None:
    values = expected.values.to(got.device)
    if got.shape != values.shape:
        return Mismatch(f"the {name} has shape {list(got.shape)}, not {list(values.shape)}")
    if got.dtype != expected.dtype:
        return Mismatch(f"the {name} has dtype {dtype_name(got.dtype)}, not {dtype_name(expected.dtype)}")

    def masks() -> Iterator[torch.Tensor]:
        flat, start = got.reshape(-1), 0
        for mask in wrong_elements(flat, values, tolerance):
            where, start = slice(start, start + len(mask)), start + len(mask)
            if expected.excuses and mask.any():
                for excuse in expected.excuses:
                    mask &= ~excuse(flat[where], where)
            yield mask

    if (
        expected.form_only
        or is_well_within(got, values, tolerance)
        or not any(mask.any() for mask in masks())
    ):
        return None
    if not explain:
        return Mismatch(f"the {name} is wrong ({tolerance})")
    count, place, detail = error_report.describe(got, values, masks(), axes)
    return Mismatch(
        f"{count:,} of {got.numel():,} elements of the {name} are wrong ({tolerance}){place}", detail
    )


def _compare_scalar(got: Any, expected: Any, check: Check, name: str) -> Mismatch | None:
    if expected is ANY_NUMBER:
        return None if isinstance(got, int | float) else Mismatch(f"the {name} is {_kind(got)}, not a number")
    if type(got) is type(expected) is float:
        wanted = Expected(torch.tensor(expected, dtype=torch.float64), torch.float64)
        return compare(torch.tensor(got, dtype=torch.float64), wanted, check, (), name)
    if type(got) is type(expected) and got == expected:
        return None
    return Mismatch(f"the {name} is {_kind(got)}, not {expected!r}")


def _kind(value: Any) -> str:
    if isinstance(value, Foreign):
        return value.description
    if isinstance(value, torch.Tensor):
        return f"a tensor of shape {list(value.shape)}"
    if isinstance(value, tuple | list | dict):
        return f"a {type(value).__name__} of {len(value)}"
    return "None (is a `return` missing?)" if value is None else repr(value)[:60]
