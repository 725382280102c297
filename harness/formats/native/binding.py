"""Running a problem folder's inputs.py and reference.py."""

import importlib
import json
import random
import re
from collections.abc import Callable
from typing import Any

import cloudpickle
import torch

from harness.core.errors import ProblemError
from harness.core.operators import FAMILIES
from harness.core.problem import Case, Problem
from harness.core.text import did_you_mean, printable
from harness.formats.binding import (
    Binding,
    CheckFunction,
    Criterion,
    PreciseReference,
    Work,
    as_truth,
    is_floating,
)
from harness.formats.native import takes_distribution
from harness.formats.native.problem_toml import CaseReader
from harness.runtime.gradients import random_cotangent, with_gradients
from harness.runtime.tensor_trees import converted, tensors_in

_REFUSED = "the problem's check() refused it"


class NativeBinding(Binding):
    def __init__(self, problem: Problem, device: torch.device) -> None:
        super().__init__(problem, device)
        _check_banned_names(problem.rules.banned)
        self.takes_output_buffers = problem.rules.inputs_writable
        # cuDNN uses TF32 unless it is told not to, and a float32 reference would fail its own check.
        torch.backends.cudnn.allow_tf32 = False
        self._inputs = importlib.import_module("inputs")
        self._reference = importlib.import_module("reference")
        # The worker cannot import these two modules, so a class or function in the inputs is pickled by
        # value.
        for module in (self._inputs, self._reference):
            cloudpickle.register_pickle_by_value(module)
        self._cases = CaseReader(problem.format_version, takes_distribution(problem.files["inputs.py"]))

    def generate(self, case: Case, seed: int) -> Any:
        # A generator that forgets to pass `rng` must still draw values that no entry can predict.
        on_gpu = self.device.type == "cuda"
        for generator in (torch.default_generator, *(torch.cuda.default_generators if on_gpu else ())):
            generator.manual_seed(seed + 1)
        rng = torch.Generator(self.device).manual_seed(seed)
        shape = {key: value for key, value in case.shape.items() if key not in self._cases.own_keys}
        data = self._inputs.generate(rng, **shape)
        names = self.problem.inputs[:-1] if self.problem.backward_of else self.problem.inputs
        if not isinstance(data, tuple) or len(data) != len(names):
            raise TypeError(f"generate() in inputs.py must return a tuple of ({', '.join(names)})")
        for name in () if case.raises else (*self.problem.check.gradients, *self.problem.backward_of):
            if not is_floating(data[self.problem.inputs.index(name)]):
                raise ProblemError(
                    f"problem.toml: 'check.gradients' holds '{name}', which is not a floating tensor "
                    f"on {case.label}. Remove it."
                )
        if self.problem.backward_of:
            return *data, None if case.raises else self._gradient_of_output(data, rng)
        return data

    def _gradient_of_output(self, data: Any, rng: torch.Generator) -> Any:
        return random_cotangent(self._reference.reference(*converted(data, private=True)), rng)

    def reference(self, data: Any) -> Any:
        output = self._answer(data)
        if output is None:
            raise ProblemError("reference() in reference.py returned None. Is a `return` missing?")
        return output

    def _answer(self, data: Any) -> Any:
        if not self.problem.backward_of:
            return self._reference.reference(*data)
        graded = tuple(map(self.problem.inputs.index, self.problem.backward_of))
        return with_gradients(lambda it: self._reference.reference(*it), data[:-1], graded, data[-1])[1:]

    def own_baseline(self) -> Callable[[Any], Any] | None:
        baseline = self._added_in_version_2("baseline")
        return (lambda data: baseline(*data)) if baseline else None

    def plain_reference(self) -> Callable[[Any], Any]:
        return self.own_baseline() or self._answer

    def _added_in_version_2(self, name: str) -> Any:
        """The function of that name, or None in a version 1 problem, where the name is not special."""
        return getattr(self._reference, name, None) if self.problem.format_version >= 2 else None

    def criterion(self) -> Criterion:
        if self.problem.own_checker:
            return CheckFunction(self._run_precisely, self._complaint)
        return PreciseReference(self._run_precisely)

    def _complaint(self, data: Any, got: Any, expected: Any) -> str | None:
        try:
            reply = self._reference.check(data, got, expected)
        except AssertionError as error:
            return str(error).rstrip(". ") or _REFUSED
        if (passed := as_truth(reply)) is None:
            raise ProblemError(
                f"check() in reference.py returned {printable(repr(reply))[:200]}. "
                "It must return True or False, or raise AssertionError."
            )
        return None if passed else _REFUSED

    def _run_precisely(self, data: Any) -> Any:
        try:
            return self.reference(data)
        except RuntimeError as error:
            if self.problem.check.widen and re.search(r"double|float64", str(error), re.IGNORECASE):
                raise RuntimeError(
                    f"{error}. The reference is also run on float64 inputs: take its dtypes from them, "
                    "or set check.widen = false in problem.toml."
                ).with_traceback(error.__traceback__) from None
            raise

    def work(self, data: Any) -> Work | None:
        counters = [getattr(self._reference, name, None) for name in ("bytes_moved", "flops")]
        apart = [self._added_in_version_2(name) for name in ("bytes_read", "bytes_written")]
        if any(apart) and (counters[0] or not all(apart)):
            raise ProblemError(
                "reference.py must define bytes_read() and bytes_written(), or else bytes_moved()."
            )
        if not any((*counters, *apart)):
            return None
        moved, flops, read, written = (int(count(*data)) if count else 0 for count in (*counters, *apart))
        stated = self.problem.check.computed_in
        dtype = getattr(torch, stated) if stated else arithmetic_dtype(data)
        return Work(moved + read + written, flops, dtype, written if any(apart) else None)

    def hidden_cases(self, seed: int) -> tuple[Case, ...]:
        if not hasattr(self._inputs, "hidden_shapes"):
            return ()
        drawn = self._inputs.hidden_shapes(random.Random(seed))
        try:
            shapes = json.loads(json.dumps(drawn, allow_nan=False))
        except (TypeError, ValueError):
            shapes = None
        if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
            raise ProblemError(
                "hidden_shapes() in inputs.py must return a list of dicts of numbers, strings and lists."
            )
        return tuple(self._cases.read_hidden(shape) for shape in shapes)


def arithmetic_dtype(data: Any) -> torch.dtype:
    """The narrowest dtype among the matrices, since scales and biases are often wider than the operands."""
    numbers = [it for it in tensors_in(data) if it.is_floating_point() or it.dtype == torch.int8]
    dtypes = [it.dtype for it in [it for it in numbers if it.dim() > 1] or numbers]
    return min(dtypes, key=lambda dtype: dtype.itemsize, default=torch.float32)


def _check_banned_names(banned: tuple[str, ...]) -> None:
    """Refuse unknown names in `rules.banned`, since a misspelt one would silently ban nothing."""
    for name in banned:
        if name not in FAMILIES and not any(hasattr(torch.ops.aten, form) for form in (name, f"_{name}")):
            raise ProblemError(
                f"problem.toml: 'rules.banned' holds '{name}', which bans nothing."
                f"{did_you_mean(name, FAMILIES)} Name an ATen operator, such as cumsum, "
                f"or one of {', '.join(FAMILIES)}."
            )


bind = NativeBinding
