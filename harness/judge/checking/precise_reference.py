"""Checking against a reference that runs in float64, so that any difference is the entry's own error."""

import dataclasses
import itertools
from typing import Any

import torch

from harness.core.problem import Check
from harness.formats.binding import CheckFunction, PreciseReference
from harness.judge.checking.checker import Checker, SampleInput, in_dtype, output_of, run_reference
from harness.judge.checking.elements import ANY_NUMBER, Expected, Mismatch, OtherRun, compare, tolerance_of
from harness.judge.checking.own_check import call_own_check, find_implausible
from harness.judge.checking.rounding_ties import nudged_runs
from harness.judge.checking.tensor_stats import is_inexact
from harness.runtime.tensor_trees import address_of, converted
from harness.runtime.torch_internals import tree_leaves, tree_map


class PreciseChecker(Checker):
    criterion: PreciseReference

    def mismatch(self, sample: SampleInput, answer: Any, *, explain: bool) -> Mismatch | None:
        problem, template = self.binding.problem, sample.spec.template
        check = problem.check.for_case(sample.case)
        wide = in_dtype(sample, torch.float64) if check.widen else sample
        precise = run_reference(self.binding, wide, self.criterion.run)
        if sample.case.direction == "forward":
            expected = self._expected(sample, wide, precise, template, check)
            return self._compare(sample, answer, expected, check, explain)
        if not isinstance(answer, tuple) or len(answer) != 1 + len(problem.gradient_inputs):
            return Mismatch("the gradients are missing")
        expected = self._expected(sample, wide, precise[0], output_of(template), check)
        mismatch = self._compare(sample, answer[0], expected, check, explain)
        for got, gradient, index in zip(answer[1:], precise[1:], problem.gradient_inputs, strict=True):
            expected, name = Expected(gradient, sample.data[index].dtype), problem.inputs[index]
            mismatch = mismatch or compare(got, expected, check, (), f"gradient of {name}")
        return mismatch

    def _compare(
        self, sample: SampleInput, got: Any, expected: Any, check: Check, explain: bool
    ) -> Mismatch | None:
        return compare(got, expected, check, self.binding.problem.output_axes, explain=explain)

    def _expected(
        self, sample: SampleInput, wide: SampleInput, precise: Any, templates: Any, check: Check
    ) -> Any:
        nudged = nudged_runs(sample.spec, lambda: run_reference(self.binding, wide, self.criterion.run))
        unwidened = OtherRun(lambda: run_reference(self.binding, sample))
        indices = itertools.count()

        def expect(values: Any, template: Any) -> Any:
            index = next(indices)
            if not isinstance(values, torch.Tensor):
                return values
            # Rounding or an argmax may fall the other way in float64, and either result is right.
            runs = [unwidened, *nudged] if check.widen and not is_inexact(values) else nudged
            tolerance = tolerance_of(template.dtype, check)
            return Expected(values, template.dtype, excuses=[run.excuse(index, tolerance) for run in runs])

        return tree_map(expect, precise, templates)


class FunctionChecker(PreciseChecker):
    """The problem's function checks only the output's values: not its shape, dtype, writes or gradients."""

    criterion: CheckFunction

    def tolerance(self, dtype: torch.dtype) -> None:
        return None

    def _compare(
        self, sample: SampleInput, got: Any, expected: Any, check: Check, explain: bool
    ) -> Mismatch | None:
        wanted = _each_tensor(lambda it: it.values.to(it.dtype), output_of(expected))
        returned = {
            address_of(it.values) for it in tree_leaves(output_of(expected)) if isinstance(it, Expected)
        }

        def form_only(leaf: Expected) -> Expected:
            return dataclasses.replace(leaf, form_only=True) if address_of(leaf.values) in returned else leaf

        form = tree_map(
            lambda it: ANY_NUMBER if isinstance(it, int | float) else it, _each_tensor(form_only, expected)
        )
        if mismatch := compare(got, form, check, explain=explain):
            return mismatch
        # This comes before the problem's function, which may write to the reference's output.
        implausible = find_implausible(output_of(got), wanted)
        copies = converted((sample.data, output_of(got)), private=True)
        return call_own_check(self.criterion.complaint, *copies, wanted) or implausible


def _each_tensor(change: Any, tree: Any) -> Any:
    return tree_map(lambda leaf: change(leaf) if isinstance(leaf, Expected) else leaf, tree)
