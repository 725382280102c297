"""Watching one run of the reference, to learn what it returns and what it writes to."""

import dataclasses
from typing import Any

import torch

from harness.core.errors import ProblemError
from harness.formats.binding import Binding, MatchedShare, OwnCheck
from harness.judge.checking.checker import AnswerSpec, answer_of
from harness.judge.checking.rounding_ties import Nudging
from harness.judge.checking.tensor_stats import inexact_leaves, map_tensors, peak
from harness.runtime.output_forms import forms_of, plain
from harness.runtime.tensor_trees import address_of, checksum, is_dense, sizes_in, tensors_in
from harness.runtime.torch_internals import times_written, tree_leaves


def input_shapes(data: Any) -> tuple[torch.Size, ...]:
    return tuple(tensor.shape for tensor in tensors_in(data))


def infer_spec(binding: Binding, data: Any) -> tuple[AnswerSpec, Any]:
    """Returns the spec and the reference's answer. The reference may write to `data`."""
    shapes, inputs = input_shapes(data), [tensor.detach() for tensor in tensors_in(data)]
    names = _input_names(binding, data)
    before = list(map(_fingerprint, inputs))
    with Nudging(0) as rounding:
        output = binding.reference(data)
    _require_sendable(output)
    written = [place for place, tensor in enumerate(inputs) if _fingerprint(tensor) != before[place]]
    # These two criteria see only the output. For them, a written input is just a buffer for that output.
    graded = {
        names[place]: place
        for place in ([] if isinstance(binding.criterion(), OwnCheck | MatchedShare) else written)
        if is_dense(inputs[place]) and inputs[place].device.type == binding.device.type
    }
    state = binding.state()
    changed = plain({name: state[name] for name in binding.changed_state()})
    settled = plain(output)
    answer = answer_of(settled, plain({name: inputs[place] for name, place in graded.items()}), changed)
    addresses = set(map(address_of, inputs))
    spec = AnswerSpec(
        input_shapes=shapes,
        template=map_tensors(lambda it: torch.empty(it.shape, dtype=it.dtype, device="meta"), answer),
        sizes=sizes_in(output),
        forms=frozenset(form for it in tensors_in(output) for form in forms_of(it, binding.device)),
        peaks=tuple(map(peak, inexact_leaves(settled))),
        writes_inputs=bool(written),
        written_inputs=graded,
        written_state={name: tuple(tensor.shape) for name, tensor in changed.items()},
        inputs_kept=sum(address_of(tensor) in addresses for tensor in state.values()),
        input_checksums={
            name: (place, before[place][1])
            for place, name in enumerate(names)
            if place not in written and inputs[place].numel()
        },
        rounds=rounding.has_rounded,
    )
    if binding.device.type == "cuda":
        share = torch.cuda.max_memory_allocated() / torch.cuda.get_device_properties(0).total_memory
        spec = dataclasses.replace(spec, memory_share=share)
    return spec, answer


def _fingerprint(tensor: torch.Tensor) -> tuple[int, int]:
    return times_written(tensor), checksum(tensor)


def _input_names(binding: Binding, data: Any) -> list[str]:
    """A name for each input tensor."""
    items, known = (data if isinstance(data, tuple | list) else [data]), binding.problem.inputs
    names = []
    for index, item in enumerate(items):
        name, count = (known[index] if index < len(known) else str(index)), len(tensors_in(item))
        names += [name] if count == 1 else [f"{name}[{part}]" for part in range(count)]
    return names


def _require_sendable(output: Any) -> None:
    """Refuses an output that a worker could not send to the judge, since no entry could then pass."""
    tensors = tensors_in(output)
    odd = [f"a {type(it).__name__}" for it in tensors if type(it) not in (torch.Tensor, torch.nn.Parameter)]
    odd += ["a nested or quantized tensor" for it in tensors if it.is_nested or it.is_quantized]
    odd = odd or [
        type(leaf).__name__
        for leaf in tree_leaves(plain(output))
        if not (isinstance(leaf, torch.Tensor | torch.Size | None) or type(leaf) in (bool, int, float, str))
    ]
    if odd:
        raise ProblemError(
            f"The reference returned {odd[0]}. "
            "Return a tensor, or a tuple, dict or dataclass of tensors and numbers."
        )
