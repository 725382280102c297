"""One case of a problem, posed again and again to the reference and to outputs made from it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from harness.formats.binding import is_floating
from harness.judge.checking.answer_key import AnswerKey, Question, derive_seed
from harness.judge.context import Context
from harness.runtime.torch_internals import tree_leaves, tree_map
from harness.schema.problem import Case
from harness.schema.text import printable

TensorMap = Callable[[torch.Tensor], torch.Tensor]


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_tensors(change: TensorMap, tree: Any) -> Any:
    return tree_map(lambda leaf: change(leaf) if isinstance(leaf, torch.Tensor) else leaf, tree)


def with_tensor(tree: Any, index: int, tensor: torch.Tensor) -> Any:
    tensors = tensors_in(tree)
    tensors[index] = tensor
    replacements = iter(tensors)
    return map_tensors(lambda _: next(replacements), tree)


def is_same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and torch.equal(first, second)


class Trial:
    """A draw is one set of input values. With `gradients`, an answer is the output and then each gradient."""

    def __init__(self, context: Context, key: AnswerKey, case: Case, *, gradients: bool = False) -> None:
        self._context, self.key, self.case, self.gradients = context, key, case, gradients
        self.problem = key.binding.problem
        self._right: dict[int, Any] = {}

    @property
    def is_timed(self) -> bool:
        return any(case.shape == self.case.shape for case in self.problem.cases_of("benchmark"))

    def seed(self, draw: int) -> int:
        return derive_seed(0, "verify", self.case.label, draw)

    def question(self, draw: int = 0) -> Question:
        """Made anew each time, because a reference or a checker may write to its inputs."""
        return self.key.question(self.case, self.seed(draw), gradients=self.gradients)

    def right_answer(self, draw: int = 0) -> Any:
        if draw not in self._right:
            self._right[draw] = self.answer(self.question(draw))
        return self._right[draw]

    def parts(self) -> dict[int, str]:
        """The tensors of an answer that this trial is about, by their place among its tensors."""
        if self.gradients:
            names = self.problem.check.gradients
            return {index: f"gradient of {name}" for index, name in enumerate(names, start=1)}
        count = len(tensors_in(self.right_answer()))
        return {index: "output" if count == 1 else f"output's tensor {index}" for index in range(count)}

    def answer(self, question: Question) -> Any:
        """What the reference would return as an entry."""
        with self._context.problem_code(f"answering {self.case.label}"), torch.no_grad():
            if not self.gradients:
                return map_tensors(torch.detach, self.key.binding.reference(question.data))
            inputs = [question.data[index].requires_grad_() for index in self.key.gradient_inputs]
            with torch.enable_grad():
                output = self.key.binding.reference(question.data)
            gradients = torch.autograd.grad(output, inputs, question.cotangent, materialize_grads=True)
            return output.detach(), *gradients

    def answer_with(self, change: TensorMap) -> Any:
        """The answer to the first draw, with each floating input changed first."""
        question = self.question()
        data, cotangent = tree_map(
            lambda leaf: change(leaf.detach()) if is_floating(leaf) else leaf,
            (question.data, question.cotangent),
        )
        return self.answer(dataclasses.replace(question, data=data, cotangent=cotangent))

    def precise_answer(self) -> Any:
        """To the first draw, in the widest dtype that the reference can take."""
        if not self.key.binding.has_rough_reference:
            return self.answer_with(torch.Tensor.double)
        data = self.question().data
        with self._context.problem_code(f"answering {self.case.label}"), torch.no_grad():
            self.key.binding.reference(data)
            return self.key.binding.accurate_reference(data)

    def accepts(self, answer: Any, question: Question | None = None) -> bool:
        return self.key.accepts(question or self.question(), self._lent(answer))

    def why_refused(self, draw: int) -> str | None:
        """Of the right answer."""
        if self.accepts(self.right_answer(draw), self.question(draw)):
            return None
        question, answer = self.question(draw), self._lent(self.right_answer(draw))
        if self.key.binding.has_own_checker:
            with self._context.problem_code(f"checking its own answer to {self.case.label}"), torch.no_grad():
                complaint = self.key.binding.own_check(question.data, answer)
        else:
            mismatch = self.key.mark(question, answer)
            complaint = mismatch.summary if mismatch else None
        return printable(complaint or "it was refused once, and then accepted", 500)

    def _lent(self, answer: Any) -> Any:
        """A problem's own checker may write to what it is given."""
        return map_tensors(torch.clone, answer) if self.key.binding.has_own_checker else answer
