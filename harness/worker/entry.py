"""Importing an entry, and finding which of the three forms it has."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from harness.runtime import models
from harness.runtime.cuda_on_cpu import cuda_on_cpu
from harness.schema.messages import Load, ModelSetup
from harness.worker import model_entry

MODULE_NAME = "submission"
FILE_NAME = "submission.py"
EntryPoint = Callable[[Any], Any]


class NoEntryPoint(Exception):
    pass


def load_entry(
    request: Load, setup: ModelSetup, device: torch.device, warn: model_entry.Warn = lambda rule, text: None
) -> EntryPoint:
    # Rewriting slows every torch call, so an entry that cannot need it goes without.
    if not (setup.cuda_on_cpu and device.type == "cpu" and _may_name_cuda(request, setup)):
        return _load(request, setup, device, warn)
    with cuda_on_cpu():
        return cuda_on_cpu()(_load(request, setup, device, warn))


def _may_name_cuda(request: Load, setup: ModelSetup) -> bool:
    used = [text for name, text in request.files.items() if setup.recipe or Path(name).stem in request.source]
    return any("cuda" in text for text in (request.source, *used))


def _load(request: Load, setup: ModelSetup, device: torch.device, warn: model_entry.Warn) -> EntryPoint:
    for name, text in {**request.files, FILE_NAME: request.source}.items():
        Path(name).write_text(text, encoding="utf-8")
    sys.path.insert(0, str(Path.cwd()))
    sys.argv = [FILE_NAME]
    spec = importlib.util.spec_from_file_location(MODULE_NAME, Path(FILE_NAME).resolve())
    assert spec and spec.loader
    module = sys.modules[MODULE_NAME] = importlib.util.module_from_spec(spec)
    if setup.recipe:
        models.set_tf32(setup.recipe.tf32)
        vars(module).update(model_entry.problem_names(setup.recipe))
    spec.loader.exec_module(module)

    if setup.recipe and callable(model_class := getattr(module, "ModelNew", None)):
        model = model_entry.build_model(model_class, setup.arguments, setup.recipe, device, warn)
        return lambda data: model(*data)
    if callable(custom_kernel := getattr(module, "custom_kernel", None)):
        return custom_kernel  # type: ignore[no-any-return]
    if callable(model_class := getattr(module, "ModelNew", None)):
        function = model_class(*setup.arguments)
        if isinstance(function, torch.nn.Module):
            function = function.to(device)
    elif not callable(function := getattr(module, request.problem_name, None)):
        raise NoEntryPoint(
            f"the file has no entry point. Define custom_kernel(data), a class ModelNew, "
            f"or a function named {request.problem_name}."
        )
    return lambda data: function(*data)
