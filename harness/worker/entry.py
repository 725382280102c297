"""Importing an entry, and making one function of its entry point, whatever the calling convention."""

import functools
import importlib.util
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from harness.runtime import models
from harness.schema.compilation import ARCHITECTURES, DEFAULT_ARCH
from harness.schema.entry import MAIN_FILE
from harness.schema.messages import Load, ModelSetup
from harness.worker import model_entry, pretend_gpu

MODULE_NAME = MAIN_FILE.removesuffix(".py")
_CUDA_WORDS = re.compile(r"cuda|is_cpu|get_device|device\.(type|index)|driver\.active|pin_memory")
EntryFunction = Callable[[Any], Any]


class NoEntryPoint(Exception):
    pass


def load_entry(
    request: Load, setup: ModelSetup, device: torch.device, warn: model_entry.Warn = lambda rule, text: None
) -> EntryFunction:
    # Pretending slows every torch call, so it is left off for an entry that never names CUDA.
    if device.type != "cpu" or not _may_name_cuda(request, setup):
        return import_entry(request, setup, device, warn)
    pretend_gpu.install(ARCHITECTURES[DEFAULT_ARCH])
    with pretend_gpu.tensors_on_gpu():
        entry = import_entry(request, setup, device, warn)
    return functools.update_wrapper(functools.partial(pretend_gpu.call_entry, entry), entry, updated=())


def _may_name_cuda(request: Load, setup: ModelSetup) -> bool:
    source = request.files[MAIN_FILE]
    used = [text for name, text in request.files.items() if setup.recipe or Path(name).stem in source]
    return any(_CUDA_WORDS.search(text) for text in (source, *used))


def import_entry(
    request: Load, setup: ModelSetup, device: torch.device, warn: model_entry.Warn
) -> EntryFunction:
    for name, text in request.files.items():
        Path(name).write_text(text, encoding="utf-8")
    sys.path.insert(0, str(Path.cwd()))
    sys.argv = [MAIN_FILE]
    spec = importlib.util.spec_from_file_location(MODULE_NAME, Path(MAIN_FILE).resolve())
    assert spec and spec.loader
    module = sys.modules[MODULE_NAME] = importlib.util.module_from_spec(spec)
    if setup.recipe:
        models.set_tf32(setup.recipe.tf32)
        vars(module).update(model_entry.problem_names(setup.recipe))
    spec.loader.exec_module(module)

    for point in request.entry_points:
        if callable(function := getattr(module, point.name, None)):
            if point.convention == "model":
                return model_entry.ModelEntry(function, setup, device, warn)
            return function if point.convention == "data" else lambda data: function(*data)
    names = ", ".join(point.name for point in request.entry_points)
    raise NoEntryPoint(f"the file has no entry point. Define one of {names}.")
