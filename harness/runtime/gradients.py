"""A trusted function's vector-Jacobian products."""

from collections.abc import Callable, Sequence
from typing import Any

import torch


def with_gradients(
    run: Callable[[Any], Any], data: Sequence[Any], graded: Sequence[int], cotangent: Any
) -> tuple[torch.Tensor, ...]:
    """Its output, and then the gradient of each graded input."""
    leaves = tuple(it.detach().requires_grad_() if place in graded else it for place, it in enumerate(data))
    with torch.enable_grad():
        output = run(leaves)
    inputs = [leaves[index] for index in graded]
    return output.detach(), *torch.autograd.grad(output, inputs, cotangent, materialize_grads=True)
