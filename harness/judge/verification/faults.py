"""Wrong outputs that any sound check must refuse."""

import cmath
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch

from harness.judge.checking.elements import is_inexact
from harness.judge.checking.near_miss import rms

_TAIL_ELEMENTS = 32


@dataclass(frozen=True)
class Specimen:
    right: torch.Tensor
    """Not empty."""
    other: torch.Tensor
    """The right answer to other inputs."""
    seed: int

    def copy(self) -> torch.Tensor:
        return self.right.clone(memory_format=torch.contiguous_format)

    @property
    def place(self) -> int:
        return random.Random(self.seed).randrange(self.right.numel())

    @property
    def is_inexact(self) -> bool:
        return is_inexact(self.right)


@dataclass(frozen=True)
class Fault:
    name: str
    description: str
    plant: Callable[[Specimen], torch.Tensor | None]
    """None where the dtype cannot have this fault."""
    saves_work: bool = False
    """An entry could return this without computing anything, so it must not be the right answer."""
    is_local: bool = False
    """It spoils a few elements, which a problem that asks only for most of them means to let through."""


def computable(tensor: torch.Tensor) -> torch.Tensor:
    """In a dtype that has every operator, and room for a sum of squares."""
    is_wide = tensor.is_complex() or tensor.dtype in (torch.float32, torch.float64)
    return tensor if is_wide else tensor.float()


def _constant(specimen: Specimen) -> torch.Tensor:
    mean = computable(specimen.other).nan_to_num(0, 0, 0).mean()
    value = mean if specimen.is_inexact else mean.round()
    return value.to(specimen.right.dtype).expand(specimen.right.shape).contiguous()


def _unwritten_tail(specimen: Specimen) -> torch.Tensor:
    # Zeros, as from torch.zeros. Memory that nobody wrote holds NaN, which is the next fault.
    wrong = specimen.copy()
    wrong.view(-1)[-min(_TAIL_ELEMENTS, math.ceil(wrong.numel() / 8)) :] = 0
    return wrong


def _one_nan(specimen: Specimen) -> torch.Tensor | None:
    if not specimen.is_inexact:
        return None
    wrong = specimen.copy()
    wrong.view(-1)[specimen.place] = math.nan
    return wrong


def _one_wrong_element(specimen: Specimen) -> torch.Tensor:
    wrong = specimen.copy()
    value = wrong.view(-1)[specimen.place].item()
    if specimen.is_inexact and not cmath.isfinite(value):
        value = 0
    elif specimen.is_inexact:
        value -= math.copysign(abs(value) + (rms(wrong) or 1.0), value.real)
    else:
        value = int(value) ^ 1
    wrong.view(-1)[specimen.place] = value
    return wrong


def _scale_error(specimen: Specimen) -> torch.Tensor | None:
    if not specimen.is_inexact:
        return None
    # Well above what rounding to the dtype can explain.
    factor = {1: 1.5, 2: 1.05}.get(specimen.right.itemsize, 1.01)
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
