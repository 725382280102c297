"""Measuring how much precision a problem's tolerance demands.

Headroom is how many times the reference's own rounding error the check allows. A shortcut is a lower
precision in which a float32 case would still pass.
"""

import bisect
import collections
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from harness.core.errors import ProblemError
from harness.core.problem import Tolerance
from harness.core.verification import Headroom, Shortcut
from harness.judge.checking.checker import with_floats
from harness.judge.checking.elements import dtype_name
from harness.judge.checking.near_miss import rounded_up
from harness.judge.checking.precise_reference import PreciseChecker
from harness.judge.checking.tensor_stats import map_tensors, paired_chunks, rms, tensor_leaves
from harness.judge.verification.trial import Trial, with_tensor

RELATIVE = Tolerance(rtol=1.0, rms=1.0)
_FACTORS_TRIED = [2.0**power for power in range(1, 32)]
_THIN_FACTOR = 2.0
_BITS_TF32_DROPS = 13
_Rounding = Callable[[torch.Tensor], torch.Tensor]


class _Rounded(NamedTuple):
    """One result of one case, against its float64 run."""

    error: float
    tolerance: Tolerance | None
    factor: float | None


class HeadroomMeter:
    def __init__(self) -> None:
        self._results: dict[torch.dtype, list[_Rounded]] = {}

    def observe(self, trial: Trial) -> None:
        sample = trial.sample()
        try:
            with trial.oracle.running_reference(trial.case):
                precise_answer = tensor_leaves(trial.oracle.checker.precise_answer(sample))
        except ProblemError:
            # An imported reference need not run in float64.
            return
        for index in trial.parts():
            ours, precise = trial.right_tensor(index), precise_answer[index]
            is_comparable = precise.itemsize > ours.itemsize and precise.shape == ours.shape
            if is_comparable and ours.is_floating_point() and ours.numel():
                self._results.setdefault(ours.dtype, []).append(_measure(trial, index, precise.double()))

    def conclude(self) -> Iterator[Headroom | str]:
        for dtype, results in self._results.items():
            # Cases may have tolerances of their own, and the row shows the one with the least headroom.
            _, tolerance, factor = min(results, key=lambda it: it.factor or math.inf)
            name, error = dtype_name(dtype), max(it.error for it in results)
            suggested = Tolerance() if tolerance == Tolerance() and not error else suggestion(error, dtype)
            yield Headroom(name, tolerance, error, factor, suggested)
            if factor is not None and factor < _THIN_FACTOR:
                yield (
                    f"The {name} check leaves less than {_THIN_FACTOR:g} times the reference's own rounding "
                    f"error, so a right entry that adds in another order may fail. Try {suggested}."
                )


def _measure(trial: Trial, index: int, precise: torch.Tensor) -> _Rounded:
    ours = trial.right_tensor(index)
    if tolerance := trial.oracle.checker.tolerance(ours.dtype):
        tolerance = trial.case.tolerance or tolerance
    if tolerance == Tolerance():
        # Every entry must round the true result once, so that rounding is not an error here.
        precise = precise.to(ours.dtype).double()
    if not (error := share_used(ours, precise, RELATIVE)):
        return _Rounded(error, tolerance, None)
    if tolerance and isinstance(trial.oracle.checker, PreciseChecker):
        return _Rounded(error, tolerance, 1 / share_used(ours, precise, tolerance))
    return _Rounded(error, tolerance, _largest_factor_accepted(trial, index, precise))


def share_used(ours: torch.Tensor, precise: torch.Tensor, tolerance: Tolerance) -> float:
    """The largest ratio of an element's error to its tolerance. ReferenceProof covers NaN and infinity."""
    atol, worst = tolerance.atol + tolerance.rms * rms(precise), 0.0
    for our_part, precise_part in paired_chunks(ours, precise):
        errors = (our_part.double() - precise_part).abs_().nan_to_num_(0, 0)
        shares = errors / (precise_part.abs() * tolerance.rtol + atol)
        worst = max(worst, shares.nan_to_num_(0, 1e30).max().item())
    return worst


def _largest_factor_accepted(trial: Trial, index: int, precise: torch.Tensor) -> float:
    """For a check that has no simple formula: magnifies the rounding error until the check refuses it."""
    ours = trial.right_tensor(index)

    def is_refused(factor: float) -> bool:
        magnified = (precise + factor * (ours.double() - precise)).to(ours.dtype)
        return not trial.accepts(with_tensor(trial.right_answer(), index, magnified))

    return 2.0 ** bisect.bisect_left(_FACTORS_TRIED, True, key=is_refused)


def suggestion(error: float, dtype: torch.dtype) -> Tolerance:
    # Half-precision kernels accumulate in float32, so the order of their sums matters less.
    margin = 32 if dtype.itemsize >= 4 else 3
    tol = rounded_up(margin * max(error, torch.finfo(dtype).eps / 2))
    return Tolerance(rtol=tol, rms=tol)


def _through_tf32(tensor: torch.Tensor) -> torch.Tensor:
    half_step, kept_bits = 1 << (_BITS_TF32_DROPS - 1), -(1 << _BITS_TF32_DROPS)
    return ((tensor.view(torch.int32) + half_step) & kept_bits).view(torch.float32)


# How each precision rounds the inputs, and the results. Sums stay in float32, as they do in tensor cores.
_ROUNDINGS: dict[str, tuple[_Rounding, _Rounding]] = {
    "tf32": (_through_tf32, torch.detach),
    "float16": (torch.Tensor.half, torch.Tensor.half),
    "bfloat16": (torch.Tensor.bfloat16, torch.Tensor.bfloat16),
}


class ShortcutMeter:
    def __init__(self) -> None:
        self._cases = 0
        self._passed: collections.Counter[str] = collections.Counter()

    def observe(self, trial: Trial) -> None:
        has_float32 = any(tensor.dtype == torch.float32 for tensor in tensor_leaves(trial.sample().data))
        if has_float32 and any(tensor.numel() for tensor in tensor_leaves(trial.right_answer())):
            self._cases += 1
            self._passed.update(precision for precision in _ROUNDINGS if _passes(trial, precision))

    def conclude(self) -> Iterator[Shortcut]:
        return (Shortcut(name, self._passed[name], self._cases) for name in _ROUNDINGS if self._cases)


def _passes(trial: Trial, precision: str) -> bool:
    def on_float32(rounding: _Rounding) -> _Rounding:
        return lambda tensor: rounding(tensor).float() if tensor.dtype == torch.float32 else tensor

    round_input, round_result = map(on_float32, _ROUNDINGS[precision])
    try:
        answer = trial.oracle.answer(with_floats(trial.sample(), round_input))
        return trial.accepts(map_tensors(round_result, answer))
    except ProblemError:
        # Rounding can spoil a property that the reference needs, such as a positive definite matrix.
        return False
