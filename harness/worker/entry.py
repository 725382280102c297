"""Importing an entry, and finding which of the three forms it has."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from harness.model.messages import Load, ModelSetup

MODULE_NAME = "submission"
FILE_NAME = "submission.py"
EntryPoint = Callable[[Any], Any]


class NoEntryPoint(Exception):
    pass


def load_entry(request: Load, setup: ModelSetup, device: torch.device) -> EntryPoint:
    for name, text in {**request.files, FILE_NAME: request.source}.items():
        Path(name).write_text(text, encoding="utf-8")
    sys.path.insert(0, str(Path.cwd()))
    sys.argv = [FILE_NAME]
    spec = importlib.util.spec_from_file_location(MODULE_NAME, Path(FILE_NAME).resolve())
    assert spec and spec.loader
    module = sys.modules[MODULE_NAME] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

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
