"""The problem's side of a call: its inputs, and whether an output is right for them."""

import hashlib
from collections.abc import Callable
from typing import Any

import torch

from harness.formats.binding import Binding, OwnCheck, PreciseReference, RoughReference
from harness.judge.checking.checker import Checker, Outline, Question
from harness.judge.checking.elements import Mismatch, peaks
from harness.judge.checking.own_check import OwnChecker
from harness.judge.checking.precise_reference import PreciseChecker
from harness.judge.checking.rough_reference import RoughChecker
from harness.judge.context import Context
from harness.runtime.torch_internals import tree_map
from harness.schema.errors import ProblemError
from harness.schema.problem import Case

CHECKERS: dict[type, Callable[[Binding, Any], Checker]] = {
    PreciseReference: PreciseChecker,
    RoughReference: RoughChecker,
    OwnCheck: OwnChecker,
}


def derive_seed(secret: int, *purpose: object) -> int:
    """A one-way hash, so that the inputs of one call say nothing of the next."""
    digest = hashlib.blake2b(repr((secret, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


class AnswerKey:
    def __init__(self, context: Context, binding: Binding) -> None:
        self._context, self.binding = context, binding.for_entry()
        standard = self.binding.standard()
        self.checker = CHECKERS[type(standard)](self.binding, standard)

    def outline(self, case: Case) -> Outline:
        """Runs the reference on inputs of its own, so a broken problem shows before any entry is blamed."""
        key = ("outline", case.label, case.raises)
        if key not in self._context.memo:
            with self._context.problem_code(f"answering {case.label}"), torch.no_grad():
                self._context.memo[key] = self._draw_outline(case)
        outline: Outline = self._context.memo[key]
        return outline

    def _draw_outline(self, case: Case) -> Outline:
        on_gpu = self._context.on_gpu
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        data = self.binding.generate(case, 0)
        if case.raises:
            self._confirm_raises(case, data)
            return Outline()
        work = self.binding.work(data)
        output = self.binding.reference(data)
        share = (
            torch.cuda.max_memory_allocated() / torch.cuda.get_device_properties(0).total_memory
            if on_gpu
            else 0.0
        )
        return Outline(tree_map(_without_values, output), work, peaks(output), share)

    def _confirm_raises(self, case: Case, data: Any) -> None:
        try:
            self.binding.reference(data)
        except Exception as error:
            if case.raises in [kind.__name__ for kind in type(error).__mro__]:
                return
            raise
        raise ProblemError(f"The case {case.label} must raise {case.raises}, but the reference does not.")

    def question(self, case: Case, seed: int) -> Question:
        outline = self.outline(case)
        with self._context.problem_code(f"generating {case.label}"), torch.no_grad():
            data = self.binding.generate(case, seed)
        if case.direction == "forward":
            return Question(case, outline, data)
        if not isinstance(template := outline.template, torch.Tensor):
            raise ProblemError("check.gradients needs a reference that returns one tensor.")
        generator = torch.Generator(self._context.device).manual_seed(derive_seed(seed, "cotangent"))
        cotangent = torch.randn(
            template.shape, generator=generator, device=generator.device, dtype=template.dtype
        )
        return Question(case, outline, data, cotangent)

    def mark(self, question: Question, output: Any, *, explain: bool = True) -> Mismatch | None:
        """May change `question.data`, as a reference may write to its inputs."""
        with self._context.problem_code(f"answering {question.case.label}"), torch.no_grad():
            return self.checker.mismatch(question, output, explain=explain)

    def accepts(self, question: Question, output: Any) -> bool:
        return self.mark(question, output, explain=False) is None


def _without_values(leaf: Any) -> Any:
    return (
        torch.empty(leaf.shape, dtype=leaf.dtype, device="meta") if isinstance(leaf, torch.Tensor) else leaf
    )
