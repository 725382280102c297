"""Building a KernelBench model in the same way in the judge and in the worker."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch

from harness.schema.messages import ModelRecipe, WeightSample

_SAMPLED_ELEMENTS = 64


def seed_torch(seed: int, device: torch.device) -> None:
    """torch.manual_seed would also queue a call for every other kind of device, which is slow."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def seed_everything(seed: int, device: torch.device) -> None:
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    seed_torch(seed, device)


def set_tf32(allowed: bool | None) -> None:
    """None keeps PyTorch's defaults: on in cuDNN, off in matrix products."""
    if allowed is not None:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    set_tf32(False)
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = before


def moved(value: Any, device: torch.device, dtype: torch.dtype, *, copy: bool = False) -> Any:
    """Class indices and masks keep their dtype."""
    if not isinstance(value, torch.Tensor):
        return value
    return value.to(device, dtype if value.is_floating_point() else value.dtype, copy=copy)


def construct(
    model_class: Callable[..., Any], arguments: tuple[Any, ...], recipe: ModelRecipe, device: torch.device
) -> Any:
    """On the CPU and in float32, so that one seed gives the same weights everywhere."""
    arguments = tuple(moved(item, device, getattr(torch, recipe.dtype), copy=True) for item in arguments)
    seed_everything(recipe.seed, device)
    with torch.no_grad():
        return model_class(*arguments)


def weights_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    named = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    return {name: tensor for name, tensor in named if not torch.nn.parameter.is_lazy(tensor)}


def sample_of(weight: torch.Tensor) -> WeightSample:
    flat = weight.detach().reshape(-1)
    return WeightSample(tuple(weight.shape), repr(flat[:: max(1, len(flat) // _SAMPLED_ELEMENTS)].tolist()))
