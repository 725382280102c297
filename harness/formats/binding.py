"""A problem with its code loaded: all that the judge needs from any format."""

import abc
import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from harness.formats.needs import why_unsupported
from harness.host.devices import Device
from harness.runtime.torch_internals import compiled_for_each_shape, tree_map
from harness.schema.errors import UnsupportedError
from harness.schema.messages import ModelSetup
from harness.schema.problem import Case, Problem


@dataclass(frozen=True)
class Work:
    """The least that any entry must do, from which the floor is measured."""

    bytes_moved: int
    flops: int
    dtype: torch.dtype


@dataclass(frozen=True)
class PreciseReference:
    """The reference can be run precisely enough that its own rounding does not matter."""

    run: Callable[[Any], Any]


@dataclass(frozen=True)
class RoughReference:
    """The reference runs at the entry's precision, and a slower, more accurate run settles close calls."""

    run_accurately: Callable[[Any], Any]


@dataclass(frozen=True)
class OwnCheck:
    """The problem judges an output itself."""

    complaint: Callable[[Any, Any], str | None]
    """Takes the inputs and an output, and says why that is wrong."""


Standard = PreciseReference | RoughReference | OwnCheck


class Binding(abc.ABC):
    """A judge binds one problem, whose files lie in its working directory, which is first on sys.path."""

    takes_output_buffers = False
    """Some inputs may be only room for the output, so the answer need not depend on them."""

    def __init__(self, problem: Problem, device: torch.device) -> None:
        self.problem, self.device = problem, device
        self._baseline_function = functools.cache(self._make_baseline_function)

    @abc.abstractmethod
    def generate(self, case: Case, seed: int) -> Any:
        """New inputs on the device."""

    @abc.abstractmethod
    def reference(self, data: Any) -> Any:
        """Runs at the inputs' precision. Its output fixes an answer's structure, shapes and dtypes."""

    @abc.abstractmethod
    def standard(self) -> Standard:
        """What an output is held against. harness.judge.checking has a checker for each kind."""

    def baseline(self, data: Any) -> Callable[[], Any]:
        """The call whose time an entry's speed-up is measured against."""
        return functools.partial(self._baseline_function(), data)

    def plain_reference(self) -> Callable[[Any], Any]:
        """The reference without any of the judge's bookkeeping, for timing."""
        return self.reference

    def _make_baseline_function(self) -> Callable[[Any], Any]:
        function = self.plain_reference()
        return compiled_for_each_shape(function) if self.problem.variant.baseline == "compile" else function

    def for_entry(self) -> "Binding":
        """A binding whose reference is in the state of a newly built entry, and follows that entry alone."""
        return self

    def note_right_answer(self) -> None:
        """The latest run of the reference matched a call of the entry, so its state now counts."""
        return None

    def random_seed(self) -> int | None:
        """The seed of the random numbers that the entry's next call draws. The worker is told it."""
        return None

    def widened(self, data: Any) -> Any:
        if not self.problem.check.widen:
            return data
        return tree_map(lambda leaf: leaf.double() if is_floating(leaf) else leaf, data)

    def work(self, data: Any) -> Work | None:
        return None

    def hidden_cases(self, seed: int) -> tuple[Case, ...]:
        return ()

    def settings(self) -> dict[str, Any]:
        """Choices that shaped the verdict or the times, for the record."""
        return {"baseline": self.problem.variant.baseline}

    def model_setup(self) -> ModelSetup:
        return ModelSetup()


def is_floating(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def bind(problem: Problem, device: torch.device) -> Binding:
    """Format `x` is bound by `bind(problem, device)` in the module `x.binding`."""
    if reason := why_unsupported(problem, Device.of_this_process()):
        raise UnsupportedError(f"The problem {reason}.")
    for name, text in problem.files.items():
        Path(name).write_text(text, encoding="utf-8")
    importlib.invalidate_caches()
    binding: Binding = importlib.import_module(f"harness.formats.{problem.format}.binding").bind(
        problem, device
    )
    return binding
