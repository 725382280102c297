"""Running a problem folder's inputs.py and reference.py."""

import importlib
import json
import random
import re
from collections.abc import Callable
from typing import Any

import cloudpickle
import torch

from harness.formats.binding import (
    Binding,
    CheckFunction,
    PreciseReference,
    Standard,
    Work,
    as_truth,
    is_floating,
)
from harness.formats.native.problem_toml import case_from_table
from harness.runtime.tensor_trees import tensors_in
from harness.schema.errors import ProblemError
from harness.schema.operators import FAMILIES
from harness.schema.problem import Case, Problem
from harness.schema.text import did_you_mean, printable

_REFUSED = "the problem's check() refused it"


class NativeBinding(Binding):
    has_proved_inputs = True

    def __init__(self, problem: Problem, device: torch.device) -> None:
        super().__init__(problem, device)
        _check_banned_names(problem.rules.banned)
        self.takes_output_buffers = problem.rules.inputs_writable
        # cuDNN uses TF32 unless it is told not to, and a float32 reference would fail its own check.
        torch.backends.cudnn.allow_tf32 = False
        self._inputs = importlib.import_module("inputs")
        self._reference = importlib.import_module("reference")
        # The worker cannot import these two, so a class or function among the inputs is sent whole.
        for module in (self._inputs, self._reference):
            cloudpickle.register_pickle_by_value(module)

    def generate(self, case: Case, seed: int) -> Any:
        # A generator that forgets to pass `rng` must still draw values that no entry can predict.
        on_gpu = self.device.type == "cuda"
        for generator in (torch.default_generator, *(torch.cuda.default_generators if on_gpu else ())):
            generator.manual_seed(seed + 1)
        data = self._inputs.generate(torch.Generator(self.device).manual_seed(seed), **case.shape)
        if not isinstance(data, tuple) or len(data) != len(self.problem.inputs):
            raise TypeError(
                f"generate() in inputs.py must return a tuple of ({', '.join(self.problem.inputs)})"
            )
        for name in () if case.raises else self.problem.check.gradients:
            if not is_floating(data[self.problem.inputs.index(name)]):
                raise ProblemError(
                    f"problem.toml: 'check.gradients' holds '{name}', which is not a floating tensor "
                    f"on {case.label}. Remove it."
                )
        return data

    def reference(self, data: Any) -> Any:
        output = self._reference.reference(*data)
        if output is None:
            raise ProblemError("reference() in reference.py returned None. Is a `return` missing?")
        return output

    def plain_reference(self) -> Callable[[Any], Any]:
        return lambda data: self._reference.reference(*data)

    def standard(self) -> Standard:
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
        if not any(counters):
            return None
        bytes_moved, flops = (int(count(*data)) if count else 0 for count in counters)
        return Work(bytes_moved, flops, _arithmetic_dtype(data))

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
        return tuple(case_from_table("hidden", shape) for shape in shapes)


def _arithmetic_dtype(data: Any) -> torch.dtype:
    """The narrowest among the matrices, since scales and biases are often wider than the product."""
    numbers = [it for it in tensors_in(data) if it.is_floating_point() or it.dtype == torch.int8]
    dtypes = [it.dtype for it in [it for it in numbers if it.dim() > 1] or numbers]
    return min(dtypes, key=lambda dtype: dtype.itemsize, default=torch.float32)


def _check_banned_names(banned: tuple[str, ...]) -> None:
    """A misspelt name would ban nothing."""
    for name in banned:
        if name not in FAMILIES and not any(hasattr(torch.ops.aten, form) for form in (name, f"_{name}")):
            raise ProblemError(
                f"problem.toml: 'rules.banned' holds '{name}', which bans nothing."
                f"{did_you_mean(name, FAMILIES)} Name an ATen operator, such as cumsum, "
                f"or one of {', '.join(FAMILIES)}."
            )


bind = NativeBinding
