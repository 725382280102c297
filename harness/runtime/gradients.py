"""Vector-Jacobian products of a function that returns one tensor or several."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from harness.core.errors import ProblemError
from harness.runtime.output_forms import fields_of, plain


def floating_outputs(output: Any) -> list[torch.Tensor]:
    """A dict's are in the order of its sorted keys, since an entry may build it in any order."""
    if isinstance(output, torch.Tensor):
        return [output] if output.is_floating_point() or output.is_complex() else []
    if isinstance(output, dict):
        output = [output[key] for key in sorted(output, key=str)]
    elif (fields := fields_of(output)) is not None:
        output = list(fields.values())
    return (
        [it for item in output for it in floating_outputs(item)] if isinstance(output, tuple | list) else []
    )


def random_cotangent(output: Any, rng: torch.Generator, *, is_broadcast: bool = False) -> Any:
    """A tensor if the output is one, and otherwise a tuple with one for each of its floating tensors."""
    drawn = tuple(
        torch.randn(
            () if is_broadcast else it.shape, generator=rng, device=rng.device, dtype=it.dtype
        ).expand(it.shape)
        for it in floating_outputs(output)
    )
    if not drawn:
        raise ProblemError("check.gradients needs a reference that returns a floating tensor.")
    return drawn[0] if isinstance(output, torch.Tensor) else drawn


def gradients_of(output: Any, inputs: Sequence[torch.Tensor], cotangent: Any) -> tuple[torch.Tensor, ...]:
    """An output that autograd does not follow, such as a detached statistic, adds nothing to them."""
    cotangents = [cotangent] if isinstance(cotangent, torch.Tensor) else cotangent
    pairs = [
        pair for pair in zip(floating_outputs(output), cotangents, strict=False) if pair[0].requires_grad
    ]
    if not pairs:
        raise RuntimeError("no output is connected to the graded inputs by autograd")
    outputs, cotangents = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, inputs, cotangents, materialize_grads=True)


def with_gradients(
    run: Callable[[Any], Any], data: Sequence[Any], graded: Sequence[int], cotangent: Any
) -> tuple[Any, ...]:
    """A trusted function's output, and then the gradient of each graded input."""
    leaves = tuple(it.detach().requires_grad_() if place in graded else it for place, it in enumerate(data))
    with torch.enable_grad():
        output = run(leaves)
    return plain(output), *gradients_of(output, [leaves[index] for index in graded], cotangent)
