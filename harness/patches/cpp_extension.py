"""Taking over the ways in which torch compiles C++: `load_inline`, `load` and NVRTC.

torch's own cache is avoided: it keys a build by name alone, and its lock file outlives a killed build.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.core.building import LINE_INFO
from harness.host.toolkit import NEEDS_GPU, CannotBuildHere, find_cuda_home, require_nvcc
from harness.patches.patching import replace, require, wrap

MODULE = "torch.utils.cpp_extension"
_NVRTC_FAILED = "Kernel compilation failed:"


def take_over_builds(load: Callable[[dict[str, Any]], Any], new_folder: Callable[[], Path]) -> None:
    """`load` gets the arguments of torch's `_jit_compile` by name, and returns what the entry gets."""

    def load_inline(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        # Lists are copied, because torch would insert its headers into the entry's own.
        given = {key: list(value) if isinstance(value, list) else value for key, value in given.items()}
        chosen = given.get("build_directory")
        if chosen and Path(chosen).resolve().is_relative_to(Path.cwd()):
            # The entry may have put headers there.
            given["extra_include_paths"] = [*(given.get("extra_include_paths") or []), chosen]
        # Precompiled headers are off, because torch would write them into its own installation.
        return original(**given | {"build_directory": str(new_folder()), "use_pch": False})

    def jit_compile(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        return load(inspect.signature(original).bind(*args, **kwargs).arguments)

    # `load` will call these two.
    require(MODULE, "_write_ninja_file_and_build_library", "_write_ninja_file_to_build_library")
    wrap(MODULE, load_inline=load_inline, _jit_compile=jit_compile)
    replace(MODULE, _get_build_directory=lambda name, verbose: str(new_folder()))
    replace(MODULE, remove_extension_h_precompiler_headers=lambda: None)
    if home := find_cuda_home():
        replace(MODULE, CUDA_HOME=str(home))


def keep_nvrtc_lines(new_folder: Callable[[], Path]) -> None:
    """Has NVRTC record each instruction's line, and saves the source where a tool can find it."""

    def compile_source(original: Any, kernel_source: str, kernel_name: str, *args: Any, **kwargs: Any) -> Any:
        (new_folder() / f"{kernel_name}.cu").write_text(kernel_source, encoding="utf-8")
        return original(kernel_source, kernel_name, *args, **kwargs)

    wrap("torch.cuda._utils", _nvrtc_compile=compile_source)
    wrap("torch.cuda._utils", _get_gpu_rtc_compatible_flags=lambda original: [*original(), LINE_INFO])


def explain_nvrtc_errors(explain: Callable[[str, dict[str, str]], Exception], *, on_gpu: bool) -> None:
    """`explain` gets the compiler's log and the source by its file name, and returns the error to raise."""

    def compile_source(original: Any, kernel_source: str, kernel_name: str, *args: Any, **kwargs: Any) -> Any:
        if not on_gpu:
            raise CannotBuildHere(NEEDS_GPU)
        # torch takes NVRTC's headers from the toolkit.
        require_nvcc()
        try:
            return original(kernel_source, kernel_name, *args, **kwargs)
        except RuntimeError as error:
            if not str(error).startswith(_NVRTC_FAILED):
                raise
            log = str(error).removeprefix(_NVRTC_FAILED)
            raise explain(log, {f"{kernel_name}.cu": kernel_source}) from None

    wrap("torch.cuda._utils", _nvrtc_compile=compile_source)
