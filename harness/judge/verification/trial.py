"""One case of a problem, on which the proofs run the reference and try out altered answers."""

from collections.abc import Iterator
from typing import Any, Protocol

import torch

from harness.core.problem import Case
from harness.core.verification import Headroom, Proof, Shortcut
from harness.judge.checking.checker import SampleInput
from harness.judge.checking.oracle import Oracle, derive_seed
from harness.judge.checking.tensor_stats import map_tensors, tensor_leaves


def with_tensor(tree: Any, index: int, tensor: torch.Tensor) -> Any:
    """The tree, with the tensor at `index` among its tensors replaced."""
    tensors = tensor_leaves(tree)
    tensors[index] = tensor
    replacements = iter(tensors)
    return map_tensors(lambda _: next(replacements), tree)


def is_same(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.dtype == second.dtype == torch.float4_e2m1fn_x2:
        first, second = first.view(torch.uint8), second.view(torch.uint8)
    return first.shape == second.shape and torch.equal(first.to_dense(), second.to_dense())


def holds_floats(tensor: torch.Tensor) -> bool:
    """Packed 4-bit floats do not count, since torch can neither convert nor compare them."""
    return tensor.is_floating_point() and tensor.dtype != torch.float4_e2m1fn_x2


def computable(tensor: torch.Tensor) -> torch.Tensor:
    """Converts to a dtype that supports every operator, and has the range for a sum of squares."""
    is_wide = tensor.is_complex() or tensor.dtype in (torch.float32, torch.float64)
    return tensor if is_wide else tensor.float()


class Trial:
    """A draw is one set of input values. In a backward case, an answer is the output, then each gradient."""

    def __init__(self, oracle: Oracle, case: Case) -> None:
        self.oracle, self.case = oracle, case
        self.where = f"on {case.kind} case {case.label}"
        self.benchmarks = [it for it in oracle.problem.cases_of("benchmark") if it.shape == case.shape]
        """The timed cases that have this shape."""
        self._right: dict[int, Any] = {}

    def seed(self, draw: int) -> int:
        return derive_seed(0, "verify", self.case.label, draw)

    def sample(self, draw: int = 0) -> SampleInput:
        """The inputs are generated again each time, because a reference or a checker may write to them."""
        return self.oracle.sample(self.case, self.seed(draw))

    def right_answer(self, draw: int = 0) -> Any:
        if draw not in self._right:
            self._right[draw] = self.oracle.answer(self.sample(draw))
        return self._right[draw]

    def right_tensor(self, index: int, draw: int = 0) -> torch.Tensor:
        return tensor_leaves(self.right_answer(draw))[index]

    def parts(self) -> dict[int, str]:
        """A name for each tensor of the answer that the proofs look at, by its index among the tensors."""
        if self.case.direction == "backward":
            names = self.oracle.problem.check.gradients
            first = len(tensor_leaves(self.right_answer()[0]))
            return {index: f"gradient of {name}" for index, name in enumerate(names, start=first)}
        count = len(tensor_leaves(self.right_answer()))
        return {index: "output" if count == 1 else f"output's tensor {index}" for index in range(count)}

    def accepts(self, answer: Any, sample: SampleInput | None = None) -> bool:
        # A problem's own checker may write to what it is given.
        return self.oracle.accepts(sample or self.sample(), map_tensors(torch.clone, answer))


class Observer(Protocol):
    """A proof or a measurement. It is shown each trial in turn, so only one case is in memory at a time."""

    def observe(self, trial: Trial) -> None: ...

    def conclude(self) -> Iterator[Proof | Headroom | Shortcut | str]:
        """Its part of the report. A string is a warning."""
