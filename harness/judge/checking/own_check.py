"""Checking with a function that the problem brings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from harness.formats.binding import Binding, OwnCheck, is_floating
from harness.judge.checking.checker import Question, in_dtype, run_reference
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

    def mismatch(self, question: Question, answer: Any, *, explain: bool) -> Mismatch | None:
        if foreign := [leaf for leaf in tree_leaves(answer) if isinstance(leaf, Foreign)]:
            return Mismatch(f"it holds {foreign[0].description}")
        return self._find_zeros(question, answer) or ask(self.standard.complaint, question.data, answer)

    def tolerance(self, dtype: torch.dtype) -> None:
        return None

    def precise_answer(self, question: Question) -> Any:
        return run_reference(self.binding, in_dtype(question, torch.float64))

    def _find_zeros(self, question: Question, output: Any) -> Mismatch | None:
        """A checker's atol lets zeros through wherever the true values are small."""
        if _vanishing(output, question.outline.peaks) and _vanishing(
            output, peaks(run_reference(self.binding, question))
        ):
            return Mismatch("an output is zero, or nearly, and the reference's is not")
        return None


def ask(complaint: Callable[..., str | None], *arguments: Any) -> Mismatch | None:
    try:
        reason = complaint(*arguments)
    except (torch.OutOfMemoryError, ProblemError):
        raise
    except Exception as error:
        # Most checkers take the output's type, shape and indices on trust.
        reason = f"the problem's checker could not read it ({type(error).__name__}: {error})"
    return None if reason is None else Mismatch(printable(reason, 1000))


def _vanishing(output: Any, wanted: tuple[float, ...]) -> bool:
    """A tensor of NaNs has no peak either, but the checker has better words for it."""
    tensors = list(filter(is_floating, tree_leaves(output)))
    return len(tensors) == len(wanted) and any(
        ours < _VANISHING_SHARE * theirs and not tensor.isnan().any()
        for tensor, ours, theirs in zip(tensors, peaks(output), wanted, strict=True)
    )
