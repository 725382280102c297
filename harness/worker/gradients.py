"""The entry's vector-Jacobian products."""

from collections.abc import Sequence
from typing import Any

import torch

from harness.worker.entry import EntryFunction


class NoGradient(Exception):
    pass


def call_with_gradients(
    entry: EntryFunction, data: Sequence[Any], indices: Sequence[int], cotangent: Any
) -> Any:
    inputs = [data[index].requires_grad_() for index in indices]
    with torch.enable_grad():
        output = entry(data)
    if not isinstance(output, torch.Tensor) or not output.requires_grad:
        raise NoGradient(
            "the output is not connected to the inputs by autograd, and this problem grades gradients. "
            "Wrap the kernels in a torch.autograd.Function."
        )
    return output, *torch.autograd.grad(output, inputs, cotangent, materialize_grads=True)
