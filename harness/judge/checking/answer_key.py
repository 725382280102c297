"""The problem's side of a call: its inputs, and whether an output is right for them."""

import copy
import hashlib
from dataclasses import dataclass
from typing import Any

import torch

from harness.formats.binding import Binding, Work, is_floating
from harness.judge.checking.elements import Expected, Mismatch, compare, peak
from harness.judge.checking.rough_reference import compare_with_rough
from harness.judge.context import Context
from harness.runtime.torch_internals import tree_leaves, tree_map
from harness.schema.errors import ProblemError
from harness.schema.problem import Case
from harness.schema.text import printable

# An output whose largest value is below this share of the reference's counts as zeros.
_VANISHING_SHARE = 0.01


def derive_seed(secret: int, *purpose: object) -> int:
    """One-way, so that the inputs of one call say nothing of the next."""
    digest = hashlib.blake2b(repr((secret, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


@dataclass(frozen=True)
class Outline:
    """What every answer to a case looks like."""

    template: Any = None
    """The reference's output, with tensors on the meta device."""
    work: Work | None = None
    peaks: tuple[float, ...] = ()
    """With a problem's own checker: the largest value of each floating tensor in the reference's output."""
    memory_share: float = 0.0
    """How much of the GPU's memory the reference needs."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(leaf.nbytes for leaf in tree_leaves(self.template) if isinstance(leaf, torch.Tensor))


@dataclass(frozen=True)
class Question:
    case: Case
    data: Any
    cotangent: torch.Tensor | None = None


class AnswerKey:
    def __init__(self, context: Context, binding: Binding) -> None:
        self._context, self.binding = context, binding.for_entry()
        problem = binding.problem
        self.gradient_inputs = tuple(problem.inputs.index(name) for name in problem.check.gradients)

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
        peaks = _peaks(output) if self.binding.has_own_checker else ()
        share = (
            torch.cuda.max_memory_allocated() / torch.cuda.get_device_properties(0).total_memory
            if on_gpu
            else 0.0
        )
        return Outline(tree_map(_without_values, output), work, peaks, share)

    def _confirm_raises(self, case: Case, data: Any) -> None:
        try:
            self.binding.reference(data)
        except Exception as error:
            if case.raises in [kind.__name__ for kind in type(error).__mro__]:
                return
            raise
        raise ProblemError(f"The case {case.label} must raise {case.raises}, but the reference does not.")

    def question(self, case: Case, seed: int, *, gradients: bool = False) -> Question:
        template = self.outline(case).template
        with self._context.problem_code(f"generating {case.label}"), torch.no_grad():
            data = self.binding.generate(case, seed)
        if not gradients:
            return Question(case, data)
        if not isinstance(template, torch.Tensor):
            raise ProblemError("check.gradients needs a reference that returns one tensor.")
        generator = torch.Generator(self._context.device).manual_seed(derive_seed(seed, "cotangent"))
        cotangent = torch.randn(
            template.shape, generator=generator, device=generator.device, dtype=template.dtype
        )
        return Question(case, data, cotangent)

    def mark(self, question: Question, output: Any) -> Mismatch | None:
        """May change `question.data`, as a reference may write to its inputs."""
        mismatch = self._find_mismatch(question, output, explain=True)
        if mismatch and self.binding.has_own_checker:
            self._confirm_checker(question.case)
        return mismatch

    def accepts(self, question: Question, output: Any) -> bool:
        """Like `mark`, where no entry stands to be blamed."""
        return self._find_mismatch(question, output, explain=False) is None

    def _find_mismatch(self, question: Question, output: Any, *, explain: bool) -> Mismatch | None:
        binding, data, problem = self.binding, question.data, self.binding.problem
        outline = self.outline(question.case)
        with self._context.problem_code(f"answering {question.case.label}"), torch.no_grad():
            if binding.has_own_checker:
                return self._find_zeros(data, output, outline) or self._ask_checker(data, output)
            if binding.has_rough_reference:
                rough, accurate = binding.reference(data), lambda: binding.accurate_reference(data)
                return compare_with_rough(output, rough, accurate, problem.check, explain=explain)
            if question.cotangent is not None:
                return self._mark_gradients(question, output)
            return compare(
                output, self.expected(question), problem.check, problem.output_axes, explain=explain
            )

    def _ask_checker(self, data: Any, output: Any) -> Mismatch | None:
        try:
            complaint = self.binding.own_check(data, output)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            # Most checkers take the output's type and shape on trust.
            complaint = f"the problem's checker could not read it ({type(error).__name__}: {error})"
        return None if complaint is None else Mismatch(printable(complaint, 1000))

    def _find_zeros(self, data: Any, output: Any, outline: Outline) -> Mismatch | None:
        """A checker's atol lets zeros through wherever the true values are small."""
        peaks = _peaks(output)
        if not _vanishing(output, peaks, outline.peaks):
            return None
        if not _vanishing(output, peaks, _peaks(self.binding.reference(copy.deepcopy(data)))):
            return None
        return Mismatch("an output is zero, or nearly, and the reference's is not")

    def _confirm_checker(self, case: Case) -> None:
        """Before an entry is blamed, the checker must be seen to accept the reference."""
        key = ("checker", case.label)
        if key not in self._context.memo:
            data = self.question(case, 0).data
            with self._context.problem_code(f"checking its own answer to {case.label}"), torch.no_grad():
                output = self.binding.reference(copy.deepcopy(data))
                self._context.memo[key] = self.binding.own_check(data, output)
        if complaint := self._context.memo[key]:
            raise ProblemError(
                f"The problem's checker refuses its reference on {case.label}: {printable(complaint, 500)}."
            )

    def expected(self, question: Question) -> Any:
        return tree_map(_expect, self.binding.expected(question.data), self.outline(question.case).template)

    def expected_with_gradients(self, question: Question) -> dict[str, Expected]:
        """The output, then each gradient, by the name that a message gives it."""
        data, cotangent = self.binding.widened((list(question.data), question.cotangent))
        for index in self.gradient_inputs:
            data[index] = data[index].detach().requires_grad_()
        with torch.enable_grad():
            output = self.binding.reference(tuple(data))
        inputs = [data[index] for index in self.gradient_inputs]
        gradients = torch.autograd.grad(output, inputs, cotangent, materialize_grads=True)
        expected = {"output": Expected(output.detach(), self.outline(question.case).template.dtype)}
        for index, gradient in zip(self.gradient_inputs, gradients, strict=True):
            name = f"gradient of {self.binding.problem.inputs[index]}"
            expected[name] = Expected(gradient, question.data[index].dtype)
        return expected

    def _mark_gradients(self, question: Question, output: Any) -> Mismatch | None:
        problem = self.binding.problem
        expected = self.expected_with_gradients(question)
        if not isinstance(output, tuple) or len(output) != len(expected):
            return Mismatch("the gradients are missing")
        for got, (name, wanted) in zip(output, expected.items(), strict=True):
            axes = problem.output_axes if name == "output" else ()
            if mismatch := compare(got, wanted, problem.check, axes, name):
                return mismatch
        return None


def _peaks(output: Any) -> tuple[float, ...]:
    return tuple(peak(leaf) for leaf in tree_leaves(output) if is_floating(leaf))


def _vanishing(output: Any, peaks: tuple[float, ...], wanted: tuple[float, ...]) -> bool:
    """A tensor of NaNs has no peak either, but the checker has better words for it."""
    tensors = filter(is_floating, tree_leaves(output))
    return len(peaks) == len(wanted) and any(
        ours < _VANISHING_SHARE * theirs and not tensor.isnan().any()
        for tensor, ours, theirs in zip(tensors, peaks, wanted, strict=True)
    )


def _without_values(leaf: Any) -> Any:
    return (
        torch.empty(leaf.shape, dtype=leaf.dtype, device="meta") if isinstance(leaf, torch.Tensor) else leaf
    )


def _expect(values: Any, template: Any) -> Any:
    return Expected(values, template.dtype) if isinstance(values, torch.Tensor) else values
