"""Finding the compilers that an entry's C++ needs, and the CUDA toolkit's profiler and sanitizer."""

import os
import re
import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from harness.core.errors import UnsupportedError
from harness.sandbox import compilers

NEEDS_GPU = "CUDA C++ runs only on a GPU. Without one, `kh compile` checks that it builds"
Program = Literal["ncu", "compute-sanitizer"]
_PACKAGES = {"ncu": "nsight-compute", "compute-sanitizer": "cuda-sanitizer-api"}
_DRIVER_SETTINGS = Path("/proc/driver/nvidia/params")


class CannotBuildHere(Exception):
    """This machine lacks a tool, a library or a GPU that the build needs. The entry is not at fault."""


def find_cuda_home() -> Path | None:
    if chosen := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        candidates = [Path(chosen)]
    else:
        on_path = shutil.which("nvcc")
        behind = compilers.installation_of(on_path).programs if on_path else ()
        candidates = [*(Path(it).resolve().parent.parent for it in behind), Path("/usr/local/cuda")]
    toolkits = [home for home in candidates if (home / "bin/nvcc").exists()]
    # The nvcc on the PATH may be a wrapper script, far from the headers and libraries.
    complete = [home for home in toolkits if (home / "include/cuda_runtime.h").exists()]
    return next(iter(complete or toolkits), None)


def require_nvcc() -> Path:
    if home := find_cuda_home():
        return home / "bin/nvcc"
    raise CannotBuildHere(
        "nvcc was not found. Install the CUDA toolkit, and put nvcc on the PATH or set CUDA_HOME"
    )


def require_host_compiler() -> Path:
    programs = compilers.programs_in(os.environ.get("CXX") or "c++")
    if programs and (found := shutil.which(programs[-1])):
        return Path(found)
    raise CannotBuildHere("no C++ compiler was found. Install g++, or set CXX")


class Installed(NamedTuple):
    program: str
    folders: tuple[str, ...]


def require_tool(name: Program) -> Installed:
    """The program, and the folders that it needs inside the sandbox."""
    home = find_cuda_home()
    found = shutil.which(name) or (home and shutil.which(name, path=home / "bin"))
    if not found:
        raise UnsupportedError(
            f"{name} was not found. It comes with the CUDA toolkit, and as {_PACKAGES[name]} on conda-forge. "
            "Put it on the PATH, or set CUDA_HOME."
        )
    if name == "ncu" and _is_for_administrators():
        raise UnsupportedError(
            "The driver lets only administrators read the counters, and an entry never runs as one. "
            "Load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0."
        )
    # What is on the PATH is often a script, which looks for the real program in one of these folders.
    program = Path(os.path.realpath(found))
    prefix = program.parent.parent
    beside = [
        *prefix.glob("nsight-compute*"),
        prefix / "compute-sanitizer",
        Path("/opt/nvidia/nsight-compute"),
    ]
    is_real = any(program.parent.glob("libTreeLauncher*")) or (program.parent / "sections").is_dir()
    return Installed(str(program), tuple(map(str, (program.parent if is_real else program, *beside))))


def _is_for_administrators() -> bool:
    settings = _DRIVER_SETTINGS.read_text() if _DRIVER_SETTINGS.exists() else ""
    return bool(re.search(r"^RmProfilingAdminOnly: 1", settings, re.MULTILINE))
