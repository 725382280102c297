"""One call's inputs, what is known of its answer, and the base class of the checkers that compare answers."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from harness.core.problem import Case, Tolerance
from harness.formats.binding import Binding, is_floating
from harness.judge.checking.elements import Mismatch, WithWrites, tolerance_of
from harness.runtime.gradients import with_gradients
from harness.runtime.output_forms import plain
from harness.runtime.tensor_trees import converted, tensors_in, with_tensors


@dataclass(frozen=True)
class AnswerSpec:
    """What one run of the reference showed about a case. It holds as long as the inputs keep their shapes."""

    input_shapes: tuple[torch.Size, ...] = ()
    template: Any = None
    """The reference's answer, with tensors on the meta device."""
    sizes: tuple[int, ...] = ()
    """The bytes of each block of memory that the output takes."""
    forms: frozenset[str] = frozenset()
    """The unusual forms that the output has, such as sparse. See harness.runtime.output_forms."""
    peaks: tuple[float, ...] = ()
    """The largest magnitude in each floating tensor of the reference's output."""
    memory_share: float = 0.0
    """The fraction of the GPU's memory that the reference needs."""
    reference_s: float = 0.0
    """Roughly how long the reference takes, by the judge's clock."""
    writes_inputs: bool = False
    written_inputs: dict[str, int] = field(default_factory=dict)
    """The inputs that are part of the answer: each one's name, and its index among the input tensors."""
    written_state: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The name and shape of each tensor of the reference's model that is part of the answer."""
    inputs_kept: int = 0
    """How many tensors of the reference's model share memory with an input after the call."""
    input_checksums: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each input tensor that the reference does not write to: its index among them, and its checksum."""
    rounds: bool = False
    """The reference rounds values to integers, or to floats of 8 bits."""


@dataclass(frozen=True)
class SampleInput:
    case: Case
    seed: int
    spec: AnswerSpec
    data: Any
    cotangent: Any = None
    """In a backward case, the gradient of the output: a tensor, or a tuple if there are several outputs."""


class Checker(abc.ABC):
    """Applies one kind of criterion. Each subclass declares the type of its `criterion`."""

    def __init__(self, binding: Binding, criterion: Any) -> None:
        self.binding, self.criterion = binding, criterion

    @abc.abstractmethod
    def mismatch(self, sample: SampleInput, answer: Any, *, explain: bool) -> Mismatch | None:
        """None if the answer is right. `explain` adds where the wrong elements lie, which is slow."""

    def tolerance(self, dtype: torch.dtype) -> Tolerance | None:
        """The tolerance for results of this dtype, or None if the problem's own function decides."""
        return tolerance_of(dtype, self.binding.problem.check)

    def precise_answer(self, sample: SampleInput) -> Any:
        """The answer in the widest dtype that the reference can take."""
        return run_reference(self.binding, in_dtype(sample, torch.float64))


def run_reference(binding: Binding, sample: SampleInput, run: Callable[[Any], Any] | None = None) -> Any:
    """The reference's answer: its output, and what it writes. In a backward case, its output and gradients.

    `run` is called in place of the reference, if it is given. The sample's own inputs are not changed.
    """
    spec, run = sample.spec, run or binding.reference
    data = converted(sample.data, private=True) if spec.writes_inputs else sample.data
    if sample.case.direction == "backward":
        return with_gradients(run, data, binding.problem.gradient_inputs, sample.cotangent)
    inputs = [tensor.detach() for tensor in tensors_in(data)] if spec.written_inputs else []
    output = run(data)
    state = binding.state() if spec.written_state else {}
    return answer_of(
        plain(output),
        plain({name: inputs[place] for name, place in spec.written_inputs.items()}),
        plain({name: state[name] for name in spec.written_state}),
    )


def answer_of(output: Any, inputs: dict[str, Any], state: dict[str, Any]) -> Any:
    writes = {f"input {name}": it for name, it in inputs.items()}
    writes |= {f"model's {name}": it for name, it in state.items()}
    return WithWrites(output, writes) if writes else output


def output_of(answer: Any) -> Any:
    return answer.output if isinstance(answer, WithWrites) else answer


def with_floats(sample: SampleInput, change: Callable[[torch.Tensor], torch.Tensor]) -> SampleInput:
    """The same sample, with each floating input changed."""
    data, cotangent = with_tensors(
        (sample.data, sample.cotangent), lambda it: change(it.detach()) if is_floating(it) else it
    )
    return replace(sample, data=data, cotangent=cotangent)


def in_dtype(sample: SampleInput, dtype: torch.dtype) -> SampleInput:
    data, cotangent = converted((sample.data, sample.cotangent), dtype)
    return replace(sample, data=data, cotangent=cotangent)
