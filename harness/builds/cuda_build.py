"""Building an entry's extensions once, and loading them.

There is no lock to go stale: a build runs in the worker's own directory, and only a finished library is
moved into the cache, in one step.
"""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from harness.builds.build_errors import build_failure
from harness.builds.extension import Extension, scratch_folder
from harness.core.building import Built
from harness.core.result import Build
from harness.host.atomic_file import write_atomically
from harness.host.cache import extensions_cache
from harness.host.toolkit import NEEDS_GPU, CannotBuildHere
from harness.patches import compile_pauses, cpp_extension
from harness.patches.patching import after_import

_plain_build = _line_info = False
_cache = Path()
_builds: set[Build] = set()


def install(load: Callable[[Extension], Any]) -> None:
    """`load` gets each extension that the entry asks torch for, and returns what the entry gets."""

    def take_over() -> None:
        cpp_extension.take_over_builds(lambda arguments: load(Extension.of(arguments)), scratch_folder)

    after_import(cpp_extension.MODULE, take_over)


def configure(*, plain_build: bool, line_info: bool = False) -> None:
    """Call this before the entry runs, since it may change the variable that names the cache."""
    global _plain_build, _line_info, _cache
    _plain_build, _line_info, _cache = plain_build, line_info, extensions_cache()


def builds_used() -> Build | None:
    """Is "plain" if any extension took the plain build, and None if the entry has asked for none."""
    return "plain" if "plain" in _builds else next(iter(_builds), None)


def built_product(extension: Extension, *, link: bool) -> tuple[Path, bytes, Built]:
    """Returns the build's folder, its product and the build itself, or raises the entry's error."""
    # torch's build module is slow to import, and most entries never need it.
    from harness.builds import building

    texts = extension.texts()
    recipe = building.Recipe.of(extension, plain_build=_plain_build, link=link, line_info=_line_info)
    key = recipe.key()
    with compile_pauses.pause():
        built = building.build_once(recipe, key, _cache, Path(os.environ["KH_SHARED_CACHE"]))
    _builds.add(built.build)
    if built.product is None:
        raise build_failure(built.log, texts)
    return _cache / key, built.product, built


def load_extension(extension: Extension, *, on_gpu: bool) -> Any:
    if extension.with_cuda:
        if not on_gpu:
            raise CannotBuildHere(NEEDS_GPU)
        build_only_for(torch.cuda.get_device_capability())
    folder, product, _ = built_product(extension, link=True)
    library = folder / extension.file_name
    if not library.exists():
        write_atomically(library, product)
    if extension.is_standalone:
        library.chmod(0o755)
        return str(library)
    if not extension.is_python_module:
        torch.ops.load_library(str(library))
        return str(library)
    # pybind11 caches modules by full name, so the key goes in it. PyInit_ uses only the part after the dot.
    spec = importlib.util.spec_from_file_location(f"extension_{folder.name}.{extension.name}", library)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build_only_for(capability: tuple[int, int]) -> None:
    """Sets the target architecture, unless the entry has. torch itself gives way to an entry's -arch flag."""
    if os.environ.get("TORCH_CUDA_ARCH_LIST", "") in ("", "native"):
        os.environ["TORCH_CUDA_ARCH_LIST"] = f"{capability[0]}.{capability[1]}"
