"""Running a problem folder's inputs.py and reference.py."""

import importlib
import random
from typing import Any

import torch

from harness.formats.binding import Binding, Work, is_floating
from harness.formats.native_settings import case_from_table
from harness.model.problem import Case, Problem


class NativeBinding(Binding):
    def __init__(self, problem: Problem, device: torch.device) -> None:
        super().__init__(problem, device)
        self._inputs = importlib.import_module("inputs")
        self._reference = importlib.import_module("reference")

    def generate(self, case: Case, seed: int) -> Any:
        data = self._inputs.generate(torch.Generator(self.device).manual_seed(seed), **case.shape)
        if not isinstance(data, tuple) or len(data) != len(self.problem.inputs):
            raise TypeError(
                f"generate() in inputs.py must return a tuple of ({', '.join(self.problem.inputs)})"
            )
        return data

    def reference(self, data: Any) -> Any:
        return self._reference.reference(*data)

    def work(self, data: Any) -> Work | None:
        counters = [getattr(self._reference, name, None) for name in ("bytes_moved", "flops")]
        if not any(counters):
            return None
        bytes_moved, flops = (int(count(*data)) if count else 0 for count in counters)
        return Work(
            bytes_moved, flops, next((item.dtype for item in data if is_floating(item)), torch.float32)
        )

    def hidden_cases(self, seed: int) -> tuple[Case, ...]:
        if not hasattr(self._inputs, "hidden_shapes"):
            return ()
        return tuple(
            case_from_table("hidden", shape) for shape in self._inputs.hidden_shapes(random.Random(seed))
        )


bind = NativeBinding
