"""Finding Nsight Compute and compute-sanitizer, and the folders that they need inside the sandbox."""

import os
import re
import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from harness.core.errors import UnsupportedError
from harness.host.toolkit import find_cuda_home

Program = Literal["ncu", "compute-sanitizer"]
_PACKAGES = {"ncu": "nsight-compute", "compute-sanitizer": "cuda-sanitizer-api"}
_DRIVER_SETTINGS = Path("/proc/driver/nvidia/params")


class Installed(NamedTuple):
    program: str
    folders: tuple[str, ...]


def require(name: Program) -> Installed:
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
