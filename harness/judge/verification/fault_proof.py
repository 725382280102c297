"""Proving that the check refuses wrong outputs, by planting faults in each tensor of the right answer."""

import cmath
import collections
import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import torch

from harness.core.verification import Proof
from harness.judge.checking.matched_share import shortfall_of
from harness.judge.checking.tensor_stats import is_inexact, rms
from harness.judge.verification.trial import Trial, computable, is_same, with_tensor

_TAIL_ELEMENTS = 32
# On a tiny case a planted value can be right by chance, but hardly on this many draws in a row.
_DRAWS = 3
_Outcome = Literal["refused", "reported", "accepted", "is right", "does not apply"]


@dataclass(frozen=True)
class Specimen:
    """A tensor of the right answer, in which to plant a fault. It is never empty."""

    right: torch.Tensor
    other: torch.Tensor
    """The right answer to other inputs."""
    seed: int
    precision_bytes: int

    def copy(self) -> torch.Tensor:
        return self.right.clone(memory_format=torch.contiguous_format)

    @property
    def random_index(self) -> int:
        return random.Random(self.seed).randrange(self.right.numel())


@dataclass(frozen=True)
class Fault:
    name: str
    description: str
    plant: Callable[[Specimen], torch.Tensor | None]
    """Returns None if the dtype cannot have this fault."""
    saves_work: bool = False
    """An entry could return this without computing anything, so it must not be the right answer."""
    is_local: bool = False
    """It spoils only a few elements, so a problem that asks for a share of matches accepts it by design."""


def _constant(specimen: Specimen) -> torch.Tensor:
    mean = computable(specimen.other).nan_to_num(0, 0, 0).mean()
    value = mean if is_inexact(specimen.right) else mean.round()
    return value.to(specimen.right.dtype).expand(specimen.right.shape).contiguous()


def _unwritten_tail(specimen: Specimen) -> torch.Tensor:
    # This is an output made by torch.zeros. One made by torch.empty would hold NaN, which is the next fault.
    wrong = specimen.copy()
    wrong.view(-1)[-min(_TAIL_ELEMENTS, math.ceil(wrong.numel() / 8)) :] = 0
    return wrong


def _one_nan(specimen: Specimen) -> torch.Tensor | None:
    if not is_inexact(specimen.right):
        return None
    wrong = specimen.copy()
    wrong.view(-1)[specimen.random_index] = math.nan
    return wrong


def _one_wrong_element(specimen: Specimen) -> torch.Tensor:
    wrong = specimen.copy()
    value = wrong.view(-1)[specimen.random_index].item()
    if is_inexact(specimen.right) and not cmath.isfinite(value):
        value = 0
    elif is_inexact(specimen.right):
        value -= math.copysign(abs(value) + (rms(wrong) or 1.0), value.real)
    else:
        value = int(value) ^ 1
    wrong.view(-1)[specimen.random_index] = value
    return wrong


def _scale_error(specimen: Specimen) -> torch.Tensor | None:
    if not is_inexact(specimen.right):
        return None
    # Well above what rounding to the dtype can explain.
    factor = {1: 1.5, 2: 1.05}.get(specimen.precision_bytes, 1.01)
    return (computable(specimen.right) * factor).to(specimen.right.dtype)


FAULTS = (
    Fault("zeros", "zeros", lambda specimen: torch.zeros_like(specimen.right), saves_work=True),
    Fault("constant", "a constant", _constant, saves_work=True),
    Fault("other-output", "another input's answer", lambda specimen: specimen.other, saves_work=True),
    Fault("unwritten-tail", "an unwritten tail", _unwritten_tail, is_local=True),
    Fault("one-nan", "one NaN", _one_nan),
    Fault("one-wrong-element", "one wrong element", _one_wrong_element, is_local=True),
    Fault("scale-error", "a scale error of 1% (5% in half precision)", _scale_error),
)


class FaultProof:
    def __init__(self, fault: Fault) -> None:
        self._fault = fault
        self._outcomes: dict[str, list[_Outcome]] = {}
        self._failures: list[str] = []

    def observe(self, trial: Trial) -> None:
        for index, part in trial.parts().items():
            outcome = self._outcome(trial, index)
            self._outcomes.setdefault(part, []).append(outcome)
            where = f"for the {part} {trial.where}"
            if outcome == "accepted":
                own = trial.oracle.checker.tolerance(trial.right_tensor(index).dtype) is None
                remedy = "Tighten the checker" if own else "Tighten the tolerance"
                self._failures.append(
                    f"The check accepts {self._fault.description} {where}. {remedy}, or rescale the inputs."
                )
            elif outcome == "is right" and self._fault.saves_work and trial.benchmarks:
                self._failures.append(self._nothing_to_compute(where))

    def conclude(self) -> Iterator[Proof | str]:
        fault, counts = self._fault, collections.Counter(itertools.chain(*self._outcomes.values()))
        refused, reported = counts["refused"], counts["reported"]
        for part, outcomes in self._outcomes.items():
            if fault.saves_work and "is right" in outcomes and "refused" not in outcomes:
                self._failures.append(self._nothing_to_compute(f"for the {part} on every case"))
        if reported:
            planted = f"{reported} of {reported + refused} planted"
            message = f"The check notices {fault.description}, but lets it pass ({planted})."
            yield (
                f"An entry with {fault.description} is accepted, with a warning, since the problem asks "
                "only that most elements match."
            )
        elif refused:
            message = f"The check refuses {fault.description} ({refused} planted)."
        elif fault.saves_work:
            message = f"No output has an element in which to plant {fault.description}. Add a larger case."
            self._failures.append(message)
        else:
            message = f"These outputs cannot show {fault.description}."
        yield Proof(fault.name, not self._failures, self._failures[0] if self._failures else message)

    def _nothing_to_compute(self, where: str) -> str:
        return f"It is right to return {self._fault.description} {where}. Change the inputs or the reference."

    def _outcome(self, trial: Trial, index: int) -> _Outcome:
        outcome: _Outcome = "is right"
        for draw in range(_DRAWS):
            right, other = trial.right_tensor(index, draw), trial.right_tensor(index, int(draw == 0))
            precision_bytes = trial.oracle.problem.check.precision_bytes(right.itemsize)
            specimen = Specimen(right, other, trial.seed(draw), precision_bytes)
            wrong = self._fault.plant(specimen) if right.numel() else None
            if wrong is None:
                return "does not apply"
            if is_same(wrong, right):
                continue
            if not trial.accepts(with_tensor(trial.right_answer(draw), index, wrong), trial.sample(draw)):
                return "refused"
            if shortfall_of(trial.oracle.checker) and self._fault.is_local:
                return "reported"
            outcome = "accepted"
        return outcome
