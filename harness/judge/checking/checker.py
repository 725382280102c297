"""The question that an entry is asked, and the protocol of whatever marks its answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch

from harness.formats.binding import Binding, Work, is_floating
from harness.judge.checking.elements import Mismatch
from harness.runtime.torch_internals import tree_leaves, tree_map
from harness.schema.problem import Case, Tolerance


@dataclass(frozen=True)
class Outline:
    """What every answer to a case looks like."""

    template: Any = None
    """The reference's output, with tensors on the meta device."""
    work: Work | None = None
    peaks: tuple[float, ...] = ()
    """The largest magnitude in each floating tensor of the reference's output."""
    memory_share: float = 0.0
    """How much of the GPU's memory the reference needs."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(leaf.nbytes for leaf in tree_leaves(self.template) if isinstance(leaf, torch.Tensor))


@dataclass(frozen=True)
class Question:
    case: Case
    outline: Outline
    data: Any
    cotangent: torch.Tensor | None = None
    """In a backward case, the gradient of the output."""


class Checker(Protocol):
    def mismatch(self, question: Question, output: Any, *, explain: bool) -> Mismatch | None:
        """Saying which elements are wrong costs far more than finding that some are, hence `explain`."""

    def tolerance(self, dtype: torch.dtype) -> Tolerance | None:
        """What it allows for results of this dtype, if it is one of ours."""

    def precise_answer(self, question: Question) -> Any:
        """The answer in the widest dtype that the reference can take."""


def run_reference(binding: Binding, question: Question) -> Any:
    """What the reference would return as an entry. In a backward case: the output, then each gradient."""
    if question.case.direction == "forward":
        return binding.reference(question.data)
    data, graded = list(question.data), binding.problem.gradient_inputs
    for index in graded:
        data[index] = data[index].detach().requires_grad_()
    with torch.enable_grad():
        output = binding.reference(tuple(data))
    inputs = [data[index] for index in graded]
    return output.detach(), *torch.autograd.grad(output, inputs, question.cotangent, materialize_grads=True)


def with_floats(question: Question, change: Callable[[torch.Tensor], torch.Tensor]) -> Question:
    """The same question, with each floating input changed."""
    data, cotangent = tree_map(
        lambda leaf: change(leaf.detach()) if is_floating(leaf) else leaf, (question.data, question.cotangent)
    )
    return replace(question, data=data, cotangent=cotangent)


def in_float64(question: Question) -> Question:
    return with_floats(question, torch.Tensor.double)
