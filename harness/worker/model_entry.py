"""Building a KernelBench entry's ModelNew with the weights of the problem's Model."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from harness.runtime import models
from harness.schema.messages import WEIGHTS_COPIED, ModelRecipe, ModelSetup

Warn = Callable[[str, str], None]


def problem_names(recipe: ModelRecipe) -> dict[str, Any]:
    """KernelBench runs an entry in the problem's namespace, and entries lean on its imports and sizes."""
    names = vars(importlib.import_module(recipe.module))
    return {name: value for name, value in names.items() if not name.startswith("__")}


def build_model(model_class: Callable[..., Any], setup: ModelSetup, device: torch.device, warn: Warn) -> Any:
    arguments, recipe = setup.arguments, setup.recipe
    if recipe is None:
        model = model_class(*arguments)
        return model.to(device) if isinstance(model, torch.nn.Module) else model
    model = models.construct(model_class, arguments, recipe, device)
    if not isinstance(model, torch.nn.Module):
        return model
    ours = models.weights_of(model)
    differing = [
        name
        for name, sample in recipe.weights.items()
        if name in ours and ours[name].shape == sample.shape and models.sample_of(ours[name]) != sample
    ]
    if differing:
        original = models.construct(importlib.import_module(recipe.module).Model, arguments, recipe, device)
        theirs = models.weights_of(original)
        for name in differing:
            ours[name].detach().copy_(theirs[name])
        warn(
            WEIGHTS_COPIED,
            f"The seed gave ModelNew other values than Model for {len(differing)} tensor(s), such as "
            f"{differing[0]}, so they were copied. KernelBench itself would not copy them.",
        )
    return model.to(device, getattr(torch, recipe.dtype))
