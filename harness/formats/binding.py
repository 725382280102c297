"""A problem with its code loaded: all that the judge needs from any format."""

import abc
import contextlib
import functools
import importlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import psutil
import torch

from harness.core.entry_files import write_files
from harness.core.errors import UnsupportedError
from harness.core.messages import ModelSetup, WeightGroup
from harness.core.problem import Case, MatchRule, Problem
from harness.formats.needs import why_unsupported
from harness.host.devices import Device
from harness.patches.cuda_on_cpu import cuda_on_cpu
from harness.runtime.torch_internals import compiled_for_each_shape

# The fraction of host memory that the inputs and outputs may take, given that about three copies are held.
_LARGEST_SHARE = 0.3


@dataclass(frozen=True)
class Work:
    """The minimum work that any entry must do, which sets the floor on its time."""

    bytes_moved: int
    flops: int
    dtype: torch.dtype
    bytes_written: int | None = None
    """The part of `bytes_moved` that is written, if the problem says."""


@dataclass(frozen=True)
class PreciseReference:
    """The reference can be run on higher-precision inputs, so that its own rounding error is negligible."""

    run: Callable[[Any], Any]


@dataclass(frozen=True)
class CheckFunction(PreciseReference):
    """The answer is not unique, so the problem says whether an output is as good as the reference's."""

    complaint: Callable[[Any, Any, Any], str | None]
    """Takes the inputs, an output and the reference's, and says why that output is wrong."""


@dataclass(frozen=True)
class RoughReference:
    """The reference runs at the entry's precision, and a slower, more accurate run settles close calls."""

    accurate_dtypes: Callable[[Any], list[torch.dtype]]
    """The dtypes to try for these inputs, most accurate first. The last is the problem's own dtype."""
    run_accurately: Callable[[torch.dtype, Any], Any]


@dataclass(frozen=True)
class OwnCheck:
    """The problem judges an output itself."""

    complaint: Callable[[Any, Any], str | None]
    """Takes the inputs and an output, and says why that is wrong."""


@dataclass(frozen=True)
class MatchedShare:
    """An answer passes if enough of its elements match those of the reference, at the entry's precision."""

    outputs: dict[str, str]
    """Each one's name and declared dtype. An entry may return a dict by name, or a number for a scalar."""
    rule_for: Callable[[Case], MatchRule]


Criterion = PreciseReference | RoughReference | OwnCheck | MatchedShare


class Binding(abc.ABC):
    """A judge binds one problem at a time. Its files lie in the working directory, first on sys.path."""

    takes_output_buffers = False
    """Some inputs may be only buffers for the output, so the answer need not depend on them."""

    def __init__(self, problem: Problem, device: torch.device, *, assumes_gpu: bool = False) -> None:
        self.problem, self.device = problem, device
        self._redirects_cuda = assumes_gpu and device.type == "cpu"
        self.on_device = cuda_on_cpu if self._redirects_cuda else contextlib.nullcontext
        """The context for running the problem's code. On the CPU, it can turn "cuda" into "cpu"."""
        self._baseline_function = functools.cache(self._make_baseline_function)

    @abc.abstractmethod
    def generate(self, case: Case, seed: int) -> Any:
        """New inputs on the device."""

    @abc.abstractmethod
    def reference(self, data: Any) -> Any:
        """Runs at the inputs' precision, and may write to them. It sets the output's shapes and dtypes."""

    @abc.abstractmethod
    def criterion(self) -> Criterion:
        """The rule for comparing outputs. harness.judge.checking has a checker for each kind."""

    def baseline(self, data: Any) -> Callable[[], Any]:
        """The call whose time an entry's speed-up is measured against."""
        call = functools.partial(self._baseline_function(), data)
        # Redirecting slows every torch call, so a timed one has it only if the code needs it.
        is_needed = self._redirects_cuda and any("cuda" in text for text in self.problem.files.values())
        return cuda_on_cpu()(call) if is_needed else call

    def own_baseline(self) -> Callable[[Any], Any] | None:
        """A faster way to the reference's answer, if the problem names one."""
        return None

    @abc.abstractmethod
    def plain_reference(self) -> Callable[[Any], Any]:
        """The function to time: the baseline or else the reference, without the judge's bookkeeping."""

    def _make_baseline_function(self) -> Callable[[Any], Any]:
        function = self.plain_reference()
        return compiled_for_each_shape(function) if self.problem.variant.baseline == "compile" else function

    def for_entry(self) -> "Binding":
        """A binding for one entry. A stateful reference starts afresh, and tracks only that entry's calls."""
        return self

    def state(self) -> dict[str, torch.Tensor]:
        """The tensors that the reference keeps from call to call, as its latest run left them."""
        return {}

    def changed_state(self) -> tuple[str, ...]:
        """The names of the state tensors that the reference's latest run changed."""
        return ()

    def advance(self, state: dict[str, torch.Tensor]) -> None:
        """Keep the state from the reference's latest run, now that the entry's call has matched it.

        The reference continues from the entry's own `state`, so that rounding errors do not add up over
        calls.
        """
        return None

    def constant_weights(self) -> tuple[WeightGroup, ...]:
        return ()

    def perturb_weights(self, groups: Collection[WeightGroup]) -> None:
        """Start again from a new model, in which these weights are no longer constant."""
        return None

    def random_seed(self) -> int | None:
        """The seed for the random numbers that the entry draws in its next call. It is sent to the worker."""
        return None

    def work(self, data: Any) -> Work | None:
        return None

    def hidden_cases(self, seed: int) -> tuple[Case, ...]:
        return ()

    def settings(self) -> dict[str, Any]:
        """The settings that affected the verdict or the times, to be stored with the result."""
        return {"baseline": self.problem.variant.baseline}

    def model_setup(self) -> ModelSetup:
        return ModelSetup()

    def require_room(self, tensors: str, size_bytes: int, remedy: str) -> None:
        """Check first on the CPU: a full GPU raises an error, but Linux's OOM killer may kill any process."""
        if self.device.type == "cpu" and size_bytes > _LARGEST_SHARE * memory_bytes(self.device):
            raise UnsupportedError(
                f"{tensors} take {size_bytes / 1e9:.1f} GB, too much to judge in this machine's "
                f"{memory_bytes(self.device) / 1e9:.0f} GB. {remedy}"
            )


@functools.cache
def memory_bytes(device: torch.device) -> int:
    on_gpu = device.type == "cuda"
    return torch.cuda.get_device_properties(device).total_memory if on_gpu else psutil.virtual_memory().total


def is_floating(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def as_truth(reply: Any) -> bool | None:
    """A checker's reply as a bool, or None if the reply is not a boolean."""
    if isinstance(reply, torch.Tensor) and reply.dtype == torch.bool and reply.numel() == 1:
        return bool(reply)
    return bool(reply) if isinstance(reply, bool | numpy.bool_) else None


def bind(problem: Problem, device: torch.device) -> Binding:
    """Format `x` is bound by `bind(problem, device)` in the module `x.binding`."""
    if reason := why_unsupported(problem, Device.of_this_process()):
        raise UnsupportedError(f"The problem {reason}.")
    write_files(Path(), problem.files)
    importlib.invalidate_caches()
    module = importlib.import_module(f"harness.formats.{problem.format}.binding")
    binding: Binding = module.bind(problem, device)
    return binding
