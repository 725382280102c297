"""Importing an entry, and making one function of its entry point, whatever the calling convention."""

import contextlib
import functools
import importlib.util
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from harness.core.entry_files import write_files
from harness.core.messages import Load, ModelSetup
from harness.patches import pretend_gpu
from harness.runtime import models, places
from harness.runtime.filled_empties import NAN_BYTE, filled_heap
from harness.runtime.gradients import floating_outputs, gradients_of
from harness.worker import c_entry, destinations, model_entry

PACKAGE = "submission_folder"
_RELATIVE_IMPORT = re.compile(r"^[ \t]*from[ \t]+(\.+)[\w. ]*?[ \t]import\b", re.MULTILINE)
_CUDA_WORDS = re.compile(
    r"cuda|CUDA|is_cpu|get_device|device\.(type|index)|driver\.active|pin_memory|autocast|accelerator"
    r"""|has_triton|[=!]= *\S*['"]cpu|cpu['"] +(not +)?in\b"""
)
EntryFunction = Callable[[Any], Any]


class NoEntryPoint(Exception):
    pass


class NoGradient(Exception):
    pass


def call_entry(entry: EntryFunction, data: Any, gradient_inputs: Sequence[int], cotangent: Any) -> Any:
    """Returns the entry's output, followed by its gradients if `gradient_inputs` has any inputs' indices."""
    if not gradient_inputs:
        return entry(data)
    inputs = [data[index].requires_grad_() for index in gradient_inputs]
    with torch.enable_grad():
        output = entry(data)
    if not any(it.requires_grad for it in floating_outputs(output)):
        raise NoGradient(
            "the output is not connected to the inputs by autograd, and this problem grades gradients. "
            "Wrap the kernels in a torch.autograd.Function."
        )
    return output, *gradients_of(output, inputs, cotangent)


def load_entry(
    request: Load, setup: ModelSetup, device: torch.device, warn: model_entry.Warn
) -> EntryFunction:
    # Pretending slows every torch call, so it is left off for an entry that never names CUDA.
    if device.type != "cpu" or not request.entry_points[0].pretends_gpu or not _may_name_cuda(request, setup):
        return import_entry(request, setup, device, warn)
    with pretend_gpu.pretending():
        entry = import_entry(request, setup, device, warn)
    return functools.update_wrapper(functools.partial(pretend_gpu.call_entry, entry), entry, updated=())


def _may_name_cuda(request: Load, setup: ModelSetup) -> bool:
    """Searches the main file, and each file whose name appears in one that has been searched."""
    used, unused = [request.files[request.entry_points[0].file]], dict(request.files)
    for text in used:
        named = [it for it in unused if setup.recipe or Path(it.removesuffix("/__init__.py")).stem in text]
        used += map(unused.pop, named)
    return any(map(_CUDA_WORDS.search, used))


def import_entry(
    request: Load, setup: ModelSetup, device: torch.device, warn: model_entry.Warn
) -> EntryFunction:
    main_file = request.entry_points[0].file
    write_files(Path(), request.files)
    places.remember([main_file, *request.files])
    sys.path.insert(0, str(Path.cwd()))
    sys.argv = [main_file]
    if main_file.endswith(".cu"):
        c_function = c_entry.load(request.files, request.entry_points, on_gpu=device.type == "cuda")
        return functools.partial(destinations.call, c_function)

    # An uninitialised tensor that is made on import must read as NaN, like one that is made in a call.
    with filled_heap(NAN_BYTE) if device.type == "cpu" else contextlib.nullcontext():
        module = _import_main_file(main_file, request.files, setup)
    for point in request.entry_points:
        if callable(function := getattr(module, point.name, None)):
            match point.convention:
                case "model":
                    return model_entry.ModelEntry(function, setup, device, warn)
                case "destination":
                    return functools.partial(
                        destinations.call, lambda data, outputs: function(*data, *outputs)
                    )
            return function if point.convention == "data" else lambda data: function(*data)
    names = ", ".join(point.name for point in request.entry_points)
    raise NoEntryPoint(f"the file has no entry point. Define one of {names}.")


def _import_main_file(main_file: str, files: dict[str, str], setup: ModelSetup) -> ModuleType:
    parts = main_file.removesuffix(".py").removesuffix("/__init__").split("/")
    if any(_imports_from_the_top(name, text) for name, text in files.items()):
        # Python allows `from .kernels import ...` only inside a package, so the folder is made one.
        top = ModuleSpec(PACKAGE, None, is_package=True)
        top.submodule_search_locations = [str(Path.cwd())]
        sys.modules[PACKAGE] = importlib.util.module_from_spec(top)
        parts.insert(0, PACKAGE)
    if setup.recipe:
        models.set_tf32(setup.recipe.tf32)
    if len(parts) > 1:
        # Its package runs first, and may import it.
        importlib.import_module(".".join(parts[:-1]))
        if ".".join(parts) in sys.modules:
            return sys.modules[".".join(parts)]
    spec = importlib.util.spec_from_file_location(".".join(parts), Path(main_file).resolve())
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if setup.recipe:
        vars(module).update(model_entry.problem_names(setup.recipe))
    spec.loader.exec_module(module)
    return module


def _imports_from_the_top(name: str, text: str) -> bool:
    dots = _RELATIVE_IMPORT.findall(text) if name.endswith(".py") else []
    return any(len(it) > name.count("/") for it in dots)
