"""Checking with a function that the problem brings."""

import copy
from dataclasses import dataclass
from typing import Any

import torch

from harness.formats.binding import Binding, OwnCheck, is_floating
from harness.judge.checking.checker import Question, in_float64, run_reference
from harness.judge.checking.elements import Mismatch, peaks
from harness.judge.outputs import Foreign
from harness.runtime.torch_internals import tree_leaves
from harness.schema.errors import ProblemError
from harness.schema.text import printable

# An output whose largest value is below this share of the reference's counts as zeros.
_VANISHING_SHARE = 0.01


@dataclass(frozen=True)
class OwnChecker:
    binding: Binding
    standard: OwnCheck

    def mismatch(self, question: Question, output: Any, *, explain: bool) -> Mismatch | None:
        if foreign := [leaf for leaf in tree_leaves(output) if isinstance(leaf, Foreign)]:
            return Mismatch(f"it holds {foreign[0].description}")
        mismatch = self._find_zeros(question, output) or self._ask(question.data, output)
        if mismatch and explain:
            self._confirm_on_reference(question)
        return mismatch

    def tolerance(self, dtype: torch.dtype) -> None:
        return None

    def precise_answer(self, question: Question) -> Any:
        return run_reference(self.binding, in_float64(question))

    def _ask(self, data: Any, output: Any) -> Mismatch | None:
        try:
            complaint = self.standard.complaint(data, output)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            # Most checkers take the output's type and shape on trust.
            complaint = f"the problem's checker could not read it ({type(error).__name__}: {error})"
        return None if complaint is None else Mismatch(printable(complaint, 1000))

    def _find_zeros(self, question: Question, output: Any) -> Mismatch | None:
        """A checker's atol lets zeros through wherever the true values are small."""
        if _vanishing(output, question.outline.peaks) and _vanishing(
            output, peaks(self.binding.reference(copy.deepcopy(question.data)))
        ):
            return Mismatch("an output is zero, or nearly, and the reference's is not")
        return None

    def _confirm_on_reference(self, question: Question) -> None:
        """Before an entry is blamed, the checker must be seen to accept the reference."""
        data, label = self.binding.generate(question.case, 0), question.case.label
        if complaint := self.standard.complaint(data, self.binding.reference(copy.deepcopy(data))):
            raise ProblemError(
                f"The problem's checker refuses its reference on {label}: {printable(complaint, 500)}."
            )


def _vanishing(output: Any, wanted: tuple[float, ...]) -> bool:
    """A tensor of NaNs has no peak either, but the checker has better words for it."""
    tensors = list(filter(is_floating, tree_leaves(output)))
    return len(tensors) == len(wanted) and any(
        ours < _VANISHING_SHARE * theirs and not tensor.isnan().any()
        for tensor, ours, theirs in zip(tensors, peaks(output), wanted, strict=True)
    )
