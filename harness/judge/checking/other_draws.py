"""Other values for an outside problem's inputs, whose own are often too mild to show a fault."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from harness.formats.binding import Binding
from harness.judge.checking.free_inputs import FreeInputs
from harness.runtime.tensor_trees import address_of, tensors_in, whole_storage
from harness.schema.errors import ProblemError
from harness.schema.problem import DISTRIBUTIONS, Case

OTHER_WEIGHTS = "perturbed weights"
# A float32 exponential overflows above 88, which uniform values of this rms exceed.
_LARGE_RMS, _SMALL_FACTOR = 60.0, 1e-3


class NoSuchDraw(ProblemError):
    """The draw would change nothing, or the reference cannot take it."""


def _both_signs(values: torch.Tensor) -> bool:
    low, high = (bound.item() for bound in torch.aminmax(values))
    if one_signed := low >= 0:
        values.mul_(2).sub_(high)
    return bool(one_signed)


def _negative(values: torch.Tensor) -> bool:
    values.abs_().neg_()
    return True


def _small(values: torch.Tensor) -> bool:
    values.mul_(_SMALL_FACTOR)
    return True


def _large(values: torch.Tensor) -> bool:
    _both_signs(values)
    sample = values[: 1 << 20].float()
    factor = _LARGE_RMS * math.sqrt(len(sample)) / (torch.linalg.vector_norm(sample).item() or math.inf)
    if factor > 1:
        values.mul_(factor)
    return bool(factor > 1)


# Each changes values in place, and says whether it did. Large values go last: they stay in a model's state.
DRAWS: dict[str, Callable[[torch.Tensor], bool]] = {
    DISTRIBUTIONS["both-signs"]: _both_signs,
    DISTRIBUTIONS["negative"]: _negative,
    DISTRIBUTIONS["small"]: _small,
    DISTRIBUTIONS["large"]: _large,
}


def generate(binding: Binding, case: Case, seed: int) -> Any:
    usual = dataclasses.replace(case, distribution=None)
    if case.distribution not in DRAWS:
        return binding.generate(usual, seed)
    with FreeInputs() as followed:
        data = binding.generate(usual, seed)
    tensors = tensors_in(data)
    fixed = {address_of(tensor) for tensor in tensors if not followed.is_free(tensor)}
    free = {address_of(tensor): tensor for tensor in tensors if address_of(tensor) not in fixed}
    if not sum(DRAWS[case.distribution](whole_storage(it, it.dtype)) for it in free.values()):
        raise NoSuchDraw(f"Drawing {case.distribution} changes no input of the case {case.label}.")
    return data


class RefusingAssertions(TorchFunctionMode):
    """Stops a reference before a GPU checks its values by an assertion, which would end the judge."""

    _CHECKED = ("binary_cross_entropy", "multinomial", "bernoulli", "bernoulli_", "poisson", "_assert_async")

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in self._CHECKED:
            raise NoSuchDraw
        made = func(*args, **(kwargs or {}))
        is_cast = name in ("long", "int", "to", "type") and isinstance(made, torch.Tensor)
        # A value that has become an integer may be an index.
        if is_cast and args[0].is_floating_point() and made.dtype in (torch.int32, torch.int64):
            raise NoSuchDraw
        return made
