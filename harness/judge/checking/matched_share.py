"""Accepting an answer if enough of its elements match, with a warning if some of them did not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from harness.core.problem import MatchRule, Tolerance
from harness.core.text import printable
from harness.core.verdict import Finding
from harness.formats.binding import MatchedShare
from harness.judge.checking import error_report
from harness.judge.checking.checker import Checker, SampleInput, output_of, run_reference
from harness.judge.checking.elements import Expected, Mismatch, compare
from harness.judge.checking.tensor_stats import chunks_of
from harness.runtime.torch_internals import tree_leaves

PARTLY_RIGHT = "partly-right"


@dataclass(frozen=True)
class Shortfall:
    """The wrong elements of an output that passed."""

    share: float
    description: str
    rule: MatchRule


@dataclass
class _Tally:
    elements: int = 0
    wrong: int = 0
    not_finite: int = 0
    largest_error: float = 0.0


class ShareChecker(Checker):
    criterion: MatchedShare
    shortfall: Shortfall | None = None
    """The largest among the outputs of the latest answer, if that answer passed."""

    def mismatch(self, sample: SampleInput, answer: Any, *, explain: bool) -> Mismatch | None:
        self.shortfall, shortfalls = None, []
        check, rule = self.binding.problem.check.for_case(sample.case), self.criterion.rule_for(sample.case)
        names = [it if it == "output" else f"output {printable(it)}" for it in self.criterion.outputs]
        if isinstance(outputs := self._in_order(output_of(answer)), Mismatch):
            return outputs
        expected = tree_leaves(output_of(run_reference(self.binding, sample)))
        for name, got, right in zip(names, outputs, expected, strict=True):
            form = Expected(right, right.dtype, Tolerance(), form_only=True)
            found = compare(got, form, check, name=name) or _compare(
                got, right, check.tolerances["default"], rule, name, explain
            )
            if isinstance(found, Mismatch):
                return found
            shortfalls += [found] if found else []
        self.shortfall = max(shortfalls, key=lambda shortfall: shortfall.share, default=None)
        return None

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        return self.binding.problem.check.tolerances["default"]

    def _in_order(self, returned: Any) -> list[Any] | Mismatch:
        declared = self.criterion.outputs
        if isinstance(returned, dict):
            returned = [returned[name] for name in declared if name in returned]
        values = returned if isinstance(returned, tuple | list) else [returned]
        if returned is None or len(values) != len(declared):
            given = "None (is a `return` missing?)" if returned is None else f"{len(values)} output(s)"
            return Mismatch(f"it returned {given}, and the problem has {printable(', '.join(declared))}")
        return [
            _as_tensor(value, getattr(torch, dtype), self.binding.device)
            for value, dtype in zip(values, declared.values(), strict=True)
        ]


class PartlyRight:
    """Keeps a warning about the entry's worst accepted answer. The judge's own trial answers do not count."""

    def __init__(self) -> None:
        self._share = 0.0
        self.warnings: tuple[Finding, ...] = ()

    def note(self, checker: Checker, where: str) -> None:
        """Call it when the checker has just passed an answer of the entry."""
        if not (shortfall := shortfall_of(checker)) or shortfall.share <= self._share:
            return
        rule, self._share = shortfall.rule, shortfall.share
        message = (
            f"It passed only because the problem asks for {_percent(rule.share)} of the elements: "
            f"{where}, {shortfall.description}."
        )
        if rule.share_at_source and 1 - shortfall.share < rule.share_at_source:
            message += (
                " SOL-ExecBench's own harness would refuse it, because it ignores the workload's "
                f"required_match_ratio and asks for {_percent(rule.share_at_source)}."
            )
        remedy = "Rounding can explain small errors. For large ones, look at the edges and the last tile."
        self.warnings = (Finding(PARTLY_RIGHT, "warning", message, remedy=remedy),)


def shortfall_of(checker: Checker) -> Shortfall | None:
    return checker.shortfall if isinstance(checker, ShareChecker) else None


def _as_tensor(value: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """Makes a tensor of a number that fits the dtype. Anything else is left for `compare` to refuse."""
    try:
        return torch.tensor(value, dtype=dtype, device=device) if isinstance(value, int | float) else value
    except (RuntimeError, OverflowError, ValueError):
        return value


def _compare(
    got: torch.Tensor, right: torch.Tensor, tolerance: Tolerance, rule: MatchRule, name: str, explain: bool
) -> Mismatch | Shortfall | None:
    tally = _count(got, right, tolerance, rule)
    share = tally.wrong / tally.elements if tally.wrong else 0.0
    wrong = f"{tally.wrong:,} of {tally.elements:,} elements of the {name} are wrong ({tolerance})"
    if tally.not_finite:
        fault = f"the {name} or the reference's is NaN or infinite in {tally.not_finite:,} place(s)"
    elif 1 - share < rule.share:
        fault = wrong + (f", and {_percent(rule.share)} must be right" if rule.share < 1 else "")
    elif rule.largest_error is not None and tally.largest_error > rule.largest_error:
        fault = f"the {name} is off by {tally.largest_error:.3g}, and the cap is {rule.largest_error:g}"
    elif _is_zero(got) and not _is_zero(right):
        fault = f"the {name} is all zeros, and the reference's is not"
    else:
        description = f"{wrong}, and the largest error is {tally.largest_error:.3g}"
        return Shortfall(share, description, rule) if tally.wrong else None
    if not (explain and tally.wrong):
        return Mismatch(fault)
    report = error_report.describe(got, right, (part for *_, part in _errors(got, right, tolerance, rule)))
    return Mismatch(fault + (report.place and f". The wrong ones:{report.place[1:]}"), report.detail)


def _count(got: torch.Tensor, right: torch.Tensor, tolerance: Tolerance, rule: MatchRule) -> _Tally:
    tally = _Tally(got.numel())
    for errors, excused, wrong in _errors(got, right, tolerance, rule) if got.numel() else ():
        tally.elements -= excused
        tally.wrong += int(wrong.count_nonzero())
        if not math.isfinite(largest := errors.max().item()):
            tally.not_finite += int((~errors.isfinite()).count_nonzero())
        tally.largest_error = max(tally.largest_error, largest)
    return tally


def _errors(
    got: torch.Tensor, right: torch.Tensor, tolerance: Tolerance, rule: MatchRule
) -> Iterator[tuple[torch.Tensor, int, torch.Tensor]]:
    """For each chunk: the errors, how many elements are left out of the count, and which are wrong."""
    for ours, theirs in zip(map(_real, chunks_of(got)), map(_real, chunks_of(right)), strict=True):
        errors, bounds, excused = (ours - theirs).abs_(), theirs.abs().mul_(tolerance.rtol), 0
        bounds = bounds.add_(tolerance.atol) if rule.adds_tolerances else bounds.clamp_(min=tolerance.atol)
        if rule.allows_negative_infinity:
            both = ours.isneginf() & theirs.isneginf()
            errors, excused = errors.masked_fill_(both, 0), int(both.count_nonzero())
        yield errors, excused, ~(errors <= bounds.nan_to_num_(0, 0))


def _real(tensor: torch.Tensor) -> torch.Tensor:
    """Integers become floats too, because this criterion applies the tolerance to them."""
    return tensor.double() if tensor.itemsize == 8 else tensor.float()


def _is_zero(tensor: torch.Tensor) -> bool:
    return not any(_real(part).any() for part in chunks_of(tensor))


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
