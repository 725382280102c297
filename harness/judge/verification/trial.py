"""One case of a problem, posed again and again to the reference and to outputs made from it."""

from collections.abc import Callable
from typing import Any

import torch

from harness.judge.checking.answer_key import AnswerKey, derive_seed
from harness.judge.checking.checker import Question, run_reference, with_floats
from harness.judge.checking.elements import Mismatch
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
    """A draw is one set of input values. In a backward case, an answer is the output, then each gradient."""

    def __init__(self, context: Context, key: AnswerKey, case: Case) -> None:
        self._context, self.key, self.case = context, key, case
        self.problem = key.binding.problem
        self._right: dict[int, Any] = {}

    @property
    def is_timed(self) -> bool:
        return any(case.shape == self.case.shape for case in self.problem.cases_of("benchmark"))

    def seed(self, draw: int) -> int:
        return derive_seed(0, "verify", self.case.label, draw)

    def question(self, draw: int = 0) -> Question:
        """Made anew each time, because a reference or a checker may write to its inputs."""
        return self.key.question(self.case, self.seed(draw))

    def right_answer(self, draw: int = 0) -> Any:
        if draw not in self._right:
            self._right[draw] = self.answer(self.question(draw))
        return self._right[draw]

    def parts(self) -> dict[int, str]:
        """The tensors of an answer that this trial is about, by their place among its tensors."""
        if self.case.direction == "backward":
            names = self.problem.check.gradients
            return {index: f"gradient of {name}" for index, name in enumerate(names, start=1)}
        count = len(tensors_in(self.right_answer()))
        return {index: "output" if count == 1 else f"output's tensor {index}" for index in range(count)}

    def answer(self, question: Question) -> Any:
        """What the reference would return as an entry."""
        with self._context.problem_code(f"answering {self.case.label}"), torch.no_grad():
            return map_tensors(torch.detach, run_reference(self.key.binding, question))

    def answer_with(self, change: TensorMap) -> Any:
        """The answer to the first draw, with each floating input changed first."""
        return self.answer(with_floats(self.question(), change))

    def precise_answer(self) -> Any:
        question = self.question()
        with self._context.problem_code(f"answering {self.case.label}"), torch.no_grad():
            return self.key.checker.precise_answer(question)

    def mark(self, answer: Any, question: Question, *, explain: bool = False) -> Mismatch | None:
        # A problem's own checker may write to what it is given.
        return self.key.mark(question, map_tensors(torch.clone, answer), explain=explain)

    def accepts(self, answer: Any, question: Question | None = None) -> bool:
        return self.mark(answer, question or self.question()) is None

    def why_refused(self, draw: int) -> str | None:
        """Why the check refuses the reference's own answer, if it does."""
        refusal = self.mark(self.right_answer(draw), self.question(draw))
        if refusal and self.key.checker.tolerance(torch.int64) is not None:
            refusal = self.mark(self.right_answer(draw), self.question(draw), explain=True) or refusal
        return printable(refusal.summary, 500) if refusal else None
