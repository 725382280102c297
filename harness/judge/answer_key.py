"""The problem's side of a call: its inputs, and whether an output is right for them."""

import hashlib
from dataclasses import dataclass
from typing import Any

import torch

from harness.formats.binding import Binding, Work
from harness.judge.compare import Expected, Mismatch, compare
from harness.judge.context import Context
from harness.model.errors import ProblemError
from harness.model.problem import Case
from harness.model.text import printable
from harness.runtime.torch_internals import tree_leaves, tree_map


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
        self._context, self.binding = context, binding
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
        data = self.binding.generate(case, 0)
        if case.raises:
            self._confirm_raises(case, data)
            return Outline()
        work = self.binding.work(data)
        return Outline(tree_map(_without_values, self.binding.reference(data)), work)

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
        problem = self.binding.problem
        with self._context.problem_code(f"answering {question.case.label}"), torch.no_grad():
            if self.binding.has_own_checker:
                complaint = self.binding.own_check(question.data, output)
                return None if complaint is None else Mismatch(printable(complaint, 1000))
            if question.cotangent is not None:
                return self._mark_gradients(question, output)
            return compare(output, self.expected(question), problem.check, problem.output_axes)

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


def _without_values(leaf: Any) -> Any:
    return (
        torch.empty(leaf.shape, dtype=leaf.dtype, device="meta") if isinstance(leaf, torch.Tensor) else leaf
    )


def _expect(values: Any, template: Any) -> Any:
    return Expected(values, template.dtype) if isinstance(values, torch.Tensor) else values
