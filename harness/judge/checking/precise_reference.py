"""Checking against a reference that runs in float64, so that all of the difference is the entry's."""

from dataclasses import dataclass
from typing import Any

import torch

from harness.formats.binding import Binding, PreciseReference
from harness.judge.checking.checker import Question, in_float64, run_reference
from harness.judge.checking.elements import Expected, Mismatch, compare, tolerance_of
from harness.runtime.torch_internals import tree_map
from harness.schema.problem import Tolerance


@dataclass(frozen=True)
class PreciseChecker:
    binding: Binding
    standard: PreciseReference

    def mismatch(self, question: Question, output: Any, *, explain: bool) -> Mismatch | None:
        problem, template = self.binding.problem, question.outline.template
        check = problem.check.for_case(question.case)
        if question.case.direction == "forward":
            expected = tree_map(_expect, self.standard.run(question.data), template)
            return compare(output, expected, check, problem.output_axes, explain=explain)
        if not isinstance(output, tuple) or len(output) != 1 + len(problem.gradient_inputs):
            return Mismatch("the gradients are missing")
        answer = run_reference(self.binding, in_float64(question) if check.widen else question)
        mismatch = compare(output[0], Expected(answer[0], template.dtype), check, problem.output_axes)
        for got, gradient, index in zip(output[1:], answer[1:], problem.gradient_inputs, strict=True):
            expected, name = Expected(gradient, question.data[index].dtype), problem.inputs[index]
            mismatch = mismatch or compare(got, expected, check, (), f"gradient of {name}")
        return mismatch

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        return tolerance_of(dtype, self.binding.problem.check)

    def precise_answer(self, question: Question) -> Any:
        return run_reference(self.binding, in_float64(question))


def _expect(values: Any, template: Any) -> Any:
    return Expected(values, template.dtype) if isinstance(values, torch.Tensor) else values
