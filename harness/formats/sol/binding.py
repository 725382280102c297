"""Making a workload's inputs, and running a definition's reference on them."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import torch

from harness.core.codec import from_json
from harness.core.errors import ProblemError
from harness.core.problem import Case, Problem
from harness.formats.binding import Binding, Criterion, MatchedShare
from harness.formats.sol import drawing
from harness.formats.sol.data_files import StoredTensor
from harness.formats.sol.definition import REFERENCE_FUNCTION, TensorSpec, sizes_of
from harness.formats.sol.json_files import quoted
from harness.formats.sol.plan import PLAN_FILE, REFERENCE_MODULE, Plan, PlannedCase
from harness.runtime.filled_empties import FilledEmpties
from harness.runtime.models import seed_everything


class SolBinding(Binding):
    def __init__(self, problem: Problem, device: torch.device) -> None:
        self._plan = from_json(Plan, problem.files[PLAN_FILE])
        self._definition = self._plan.definition
        # Redirecting "cuda" to the CPU slows every torch call, so it is done only if the reference needs it.
        super().__init__(problem, device, assumes_gpu="cuda" in self._definition.reference)
        with self.on_device():
            self._module = importlib.import_module(REFERENCE_MODULE)
        self._run = getattr(self._module, REFERENCE_FUNCTION)
        self._bytes_of = functools.cache(_read_bytes)

    def generate(self, case: Case, seed: int) -> Any:
        planned = self._plan.cases[case.label]
        sizes = sizes_of(self._definition.axes, planned.workload.axes)
        tensors = (self._definition.inputs | self._definition.outputs).values()
        size_bytes = sum(math.prod(it.shape_in(sizes)) * _dtype_of(it).itemsize for it in tensors)
        self.require_room(f"The tensors of {case.label}", size_bytes, "Use a GPU.")
        seed_everything(seed, self.device)
        custom = self._custom_inputs(planned, sizes)
        return tuple(
            custom[name] if name in custom else self._input(name, planned, sizes)
            for name in self._definition.inputs
        )

    def _input(self, name: str, planned: PlannedCase, sizes: dict[str, int]) -> Any:
        spec, tensor = planned.workload.input(name), self._definition.inputs[name]
        shape, dtype = tensor.shape_in(sizes), _dtype_of(tensor)
        if spec.type == "scalar":
            return spec.value
        if spec.type == "safetensors":
            stored = self._bytes_of(planned.stored[name]).to(self.device, copy=True)
            return stored.view(dtype).view(shape)
        out = torch.empty(shape, dtype=dtype, device=self.device)
        if tensor.shape is None:
            return drawing.by_dtype(out).item()
        if not self._plan.draws_by_name:
            return drawing.by_dtype(out)
        values = drawing.by_name(name, tensor.description or "", out)
        return values.softmax(-1) if (self._definition.op_type, name) == ("sampling", "probs") else values

    def _custom_inputs(self, planned: PlannedCase, sizes: dict[str, int]) -> dict[str, Any]:
        names = [name for name in self._definition.inputs if planned.workload.input(name).type == "custom"]
        if not (names and (function := self._definition.custom_inputs_entrypoint)):
            return {}
        # Fill new empty tensors, or they could still hold an earlier answer from the judge's memory.
        with self.on_device(), FilledEmpties(0):
            made = getattr(self._module, function)(sizes | planned.workload.scalars, self.device)
        if missing := [name for name in names if not isinstance(made, dict) or name not in made]:
            raise ProblemError(f"{function}() must return a dict that holds {quoted(missing[0])}.")
        return {
            name: made[name].to(self.device) if isinstance(made[name], torch.Tensor) else made[name]
            for name in names
        }

    def reference(self, data: Any) -> Any:
        with self.on_device():
            returned = self._run(*data)
        declared = self._definition.outputs
        if isinstance(returned, dict):
            returned = [returned[name] for name in declared if name in returned]
        values = returned if isinstance(returned, tuple | list) else [returned]
        if len(values) != len(declared) or not all(
            isinstance(it, torch.Tensor | int | float) for it in values
        ):
            raise ProblemError(f"The reference must return its outputs: {', '.join(map(quoted, declared))}.")
        outputs = tuple(
            torch.as_tensor(
                value, dtype=None if torch.is_tensor(value) else _dtype_of(it), device=self.device
            )
            for value, it in zip(values, declared.values(), strict=True)
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def plain_reference(self) -> Callable[[Any], Any]:
        run = self._run
        return lambda data: run(*data)

    def criterion(self) -> Criterion:
        outputs = {name: tensor.torch_dtype for name, tensor in self._definition.outputs.items()}
        return MatchedShare(outputs, lambda case: self._plan.cases[case.label].rule)


def _dtype_of(tensor: TensorSpec) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, tensor.torch_dtype)
    return dtype


def _read_bytes(stored: StoredTensor) -> torch.Tensor:
    contents = bytearray(stored.read())
    return torch.frombuffer(contents, dtype=torch.uint8) if contents else torch.zeros(0, dtype=torch.uint8)


bind = SolBinding
