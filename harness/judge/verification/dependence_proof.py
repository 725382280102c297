"""Proving that an entry cannot pass while it ignores an input."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch

from harness.core.errors import ProblemError
from harness.core.verification import Proof
from harness.formats.binding import Binding
from harness.judge.checking.tensor_stats import tensor_leaves
from harness.judge.verification.trial import Trial, computable, holds_floats, is_same
from harness.runtime.torch_internals import tree_leaves, tree_map


class DependenceProof:
    def __init__(self, binding: Binding) -> None:
        self._problem = binding.problem
        self._may_take_buffers = binding.takes_output_buffers
        self._matters: dict[str, bool] = {}
        self._changed: set[str] = set()
        self._tensors: set[str] = set()
        self._random: set[str] = set()

    def observe(self, trial: Trial) -> None:
        if self._matters and all(self._matters.values()) and self._tensors <= self._random:
            return
        others = self._named(trial.sample(1).data)
        for name, other in others.items():
            if name in self._problem.check.may_ignore:
                continue
            sample = trial.sample()
            inputs = self._named(sample.data)
            ours = inputs[name]
            self._note_randomness(name, ours, other)
            if self._matters.setdefault(name, False):
                continue
            # Inputs may depend on each other. If the reference refuses a mixture, it has read this one.
            try:
                inputs[name] = tree_map(_varied, ours, other)
                changed = dataclasses.replace(sample, data=_rebuilt(sample.data, inputs))
                if any(map(_is_known_change, tree_leaves(ours), tree_leaves(inputs[name]))):
                    self._changed.add(name)
                self._matters[name] = not trial.accepts(trial.right_answer(), changed)
            except (ProblemError, ValueError):
                self._matters[name] = True

    def conclude(self) -> Iterator[Proof | str]:
        unproved = [name for name, matters in self._matters.items() if not matters]
        ignored = [name for name in unproved if name in self._changed and not self._may_take_buffers]
        for name in unproved:
            if name not in ignored:
                yield f"No change to {name} was seen to change the answer."
        for name in self._matters:
            if name in self._tensors - self._random:
                yield f"The values of {name} are the same on every call, so an entry can build them in."
        if ignored:
            message = (
                f"An entry could ignore {', '.join(ignored)}: on no case does a change move the answer "
                "beyond the tolerance. Use it in the reference, or make it larger."
            )
        else:
            proved = [name for name, matters in self._matters.items() if matters]
            message = f"The answer depends on {', '.join(proved) or 'no input that could be changed'}."
        yield Proof("depends-on-inputs", not ignored, message)

    def _named(self, data: Any) -> dict[str, Any]:
        if isinstance(data, dict):
            return {str(key): item for key, item in data.items()}
        items = data if isinstance(data, tuple | list) else [data]
        names = self._problem.inputs
        if len(set(names)) != len(items):
            names = tuple(f"input {index}" for index in range(len(items)))
        return dict(zip(names, items, strict=True))

    def _note_randomness(self, name: str, ours: Any, other: Any) -> None:
        if tensor_leaves(ours):
            self._tensors.add(name)
        if not all(map(is_same, tensor_leaves(ours), tensor_leaves(other))):
            self._random.add(name)


def _rebuilt(data: Any, inputs: dict[str, Any]) -> Any:
    items = list(inputs.values())
    if isinstance(data, dict):
        return dict(zip(data, items, strict=True))
    if isinstance(data, tuple | list):
        return getattr(data, "_make", type(data))(items)
    return items[0]


def _varied(ours: Any, other: Any) -> Any:
    """The value from another draw, or an altered one if the generator always gives the same."""
    if isinstance(ours, torch.Tensor):
        # Only floats are altered, because an altered index could point outside its tensor.
        is_fixed = holds_floats(ours) and is_same(ours, other)
        return (computable(ours) * 2 + 1).to(ours.dtype) if is_fixed else other
    if isinstance(ours, bool):
        return not ours
    if isinstance(ours, int | float) and ours == other:
        return ours + 1
    return other


def _is_known_change(before: Any, after: Any) -> bool:
    if isinstance(before, torch.Tensor):
        return not is_same(before, after)
    return isinstance(before, int | float | str) and before != after
