"""Running a GPU MODE problem's reference.py."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from harness.core.errors import ProblemError
from harness.core.problem import Case, Problem
from harness.core.text import printable
from harness.formats.binding import Binding, Criterion, OwnCheck, as_truth
from harness.runtime.filled_empties import NAN_BYTE, FilledEmpties
from harness.runtime.models import seed_everything
from harness.runtime.tensor_trees import is_dense, tensors_in

_SEEDS, _SMALL_SEEDS = 1 << 31, 1 << 16


@dataclass(frozen=True)
class _Habits:
    """What a trial run showed of the problem's generator."""

    seeds: int
    all_on_device: bool


class GpuModeBinding(Binding):
    takes_output_buffers = True

    def __init__(self, problem: Problem, device: torch.device) -> None:
        super().__init__(problem, device, assumes_gpu=True)
        with self.on_device():
            self._reference = importlib.import_module("reference")
        parameters = inspect.signature(self._reference.generate_input).parameters
        self._takes_seed = "seed" in parameters or any(
            it.kind is it.VAR_KEYWORD for it in parameters.values()
        )

    def generate(self, case: Case, seed: int) -> Any:
        seed %= self._habits.seeds
        if self.device.type == "cuda" and self._habits.all_on_device:
            # Some generators spend seconds drawing gigabytes on the host, only to move them to the GPU, so
            # try drawing there. A generator that needs the host fails here, and is then run unchanged.
            with contextlib.suppress(RuntimeError, TypeError), self.device:
                return self._generate(case, seed)
        return self._generate(case, seed)

    def _generate(self, case: Case, seed: int) -> Any:
        seed_everything(seed, self.device)
        # Fill new empty tensors, or an output buffer among the inputs could still hold an earlier answer.
        with self.on_device(), FilledEmpties(NAN_BYTE):
            return self._reference.generate_input(**case.shape, **{"seed": seed} if self._takes_seed else {})

    @functools.cached_property
    def _habits(self) -> _Habits:
        """Some generators add the seed to the values, which a large seed would round all to one value."""
        case = self.problem.cases[0]
        try:
            tensors = tensors_in(self._generate(case, _SEEDS - 1))
        except (ValueError, OverflowError, RuntimeError):
            tensors, needs_small = tensors_in(self._generate(case, 1)), True
        else:
            size = _magnitude(tensors)
            needs_small = size > 1e6 and size > 1e3 * _magnitude(tensors_in(self._generate(case, 1)))
        all_on_device = all(tensor.device.type == self.device.type for tensor in tensors)
        return _Habits(_SMALL_SEEDS if needs_small else _SEEDS, all_on_device)

    def reference(self, data: Any) -> Any:
        with self.on_device():
            return self._reference.ref_kernel(data)

    def plain_reference(self) -> Callable[[Any], Any]:
        function: Callable[[Any], Any] = self._reference.ref_kernel
        return function

    def criterion(self) -> Criterion:
        return OwnCheck(self._complaint)

    def _complaint(self, data: Any, output: Any) -> str | None:
        with self.on_device():
            outcome = self._reference.check_implementation(data, output)
        if outcome is None or isinstance(outcome, str):
            return outcome.rstrip(". ") if outcome else None
        first, message = outcome if isinstance(outcome, tuple | list) and len(outcome) == 2 else (outcome, "")
        if (passed := as_truth(first)) is None:
            raise ProblemError(
                f"check_implementation() returned {printable(repr(outcome))[:200]}. "
                "It must return (passed, message), True or False, or a message. None or '' is a pass."
            )
        return None if passed else str(message).rstrip(". ") or "the problem's checker refused it"


def _magnitude(tensors: list[torch.Tensor]) -> float:
    firsts = [
        it[(0,) * it.dim()]
        for it in filter(is_dense, tensors)
        if it.numel() and it.is_floating_point() and it.itemsize > 1
    ]
    return max((abs(first.nan_to_num(0).item()) for first in firsts), default=0.0)


bind = GpuModeBinding
