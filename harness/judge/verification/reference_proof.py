"""Proving that a problem's reference is finite and passes its own check, and that its baseline passes too."""

import math
from collections.abc import Iterator

import torch

from harness.core.verification import Proof
from harness.formats.binding import MatchedShare
from harness.judge.checking.oracle import RefusedReference
from harness.judge.checking.tensor_stats import tensor_leaves
from harness.judge.verification.trial import Trial, computable, holds_floats


class ReferenceProof:
    def __init__(self) -> None:
        self._refusal: str | None = None
        self._not_finite: str | None = None

    def observe(self, trial: Trial) -> None:
        for draw in range(2):
            self._refusal = self._refusal or _why_refused(trial, draw)
            for index, part in trial.parts().items():
                if not self._not_finite and not _is_finite(trial.right_tensor(index, draw), trial, draw):
                    self._not_finite = (
                        f"The reference's {part} holds NaN or infinity {trial.where}. Rescale the inputs."
                    )

    def conclude(self) -> Iterator[Proof]:
        refusal, not_finite = self._refusal, self._not_finite
        yield Proof("reference-passes", not refusal, refusal or "The reference passes its own check.")
        yield Proof("finite", not not_finite, not_finite or "The reference's results are finite.")


def _why_refused(trial: Trial, draw: int) -> str | None:
    """Why the check refuses the reference's own answer, if it does."""
    answer = trial.right_answer(draw)
    try:
        trial.oracle.confirmed_answer(trial.case, trial.seed(draw))
    except RefusedReference as error:
        return str(error)
    if trial.accepts(answer, trial.sample(draw)):
        return None
    remedy = "draw every random value from the seeded generator"
    return f"One seed gave two different results on {trial.case.label}: {remedy}."


def _is_finite(result: torch.Tensor, trial: Trial, draw: int) -> bool:
    """An infinity that is also in the inputs, as in an attention mask, does not count as an overflow."""
    values = computable(result)
    unexplained = ~values.isfinite()
    criterion = trial.oracle.checker.criterion
    if isinstance(criterion, MatchedShare) and criterion.rule_for(trial.case).allows_negative_infinity:
        unexplained &= values != -math.inf
    if unexplained.any():
        given = list(filter(holds_floats, tensor_leaves(trial.sample(draw).data)))
        for infinity in (-math.inf, math.inf):
            if any((computable(tensor.to_dense()) == infinity).any() for tensor in given):
                unexplained &= values != infinity
    return not unexplained.any()


class BaselineProof:
    """The baseline must be right, or a speed-up over it would compare different work."""

    def __init__(self) -> None:
        self._tried: set[str] = set()
        self._refusal: str | None = None

    def observe(self, trial: Trial) -> None:
        # The baseline is tried only where it is timed, since a library need not take the tests' odd shapes.
        is_timed = any(trial.case.direction in ("forward", it.direction) for it in trial.benchmarks)
        if not (is_timed and (baseline := trial.oracle.binding.own_baseline())):
            return
        self._tried.add(trial.case.label)
        mismatch = trial.oracle.mismatch(trial.sample(), trial.oracle.answer(trial.sample(), baseline))
        if mismatch and not self._refusal:
            self._refusal = (
                f"The baseline is wrong on benchmark case {trial.case.label}: {mismatch.summary}. "
                "Make baseline() compute what reference() does."
            )

    def conclude(self) -> Iterator[Proof]:
        if self._tried:
            message = self._refusal or f"The baseline passes the check on {len(self._tried)} benchmark(s)."
            yield Proof("baseline-passes", not self._refusal, message)
