"""One C++ or CUDA extension that an entry asks for."""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from harness.host.toolkit import require_host_compiler, require_nvcc

SCRATCH_PREFIX = ".build-"
_INCLUDABLE = {".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".c", ".cc", ".cpp", ".cu", ".ptx", ".o", ".a"}
_BUILD_VARIABLES = ("TORCH_CUDA_ARCH_LIST", "CC", "CXX", "CPATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


@dataclass(frozen=True)
class Extension:
    name: str
    sources: tuple[Path, ...]
    cflags: tuple[str, ...]
    cuda_cflags: tuple[str, ...]
    ldflags: tuple[str, ...]
    include_paths: tuple[str, ...]
    with_cuda: bool
    is_python_module: bool
    is_standalone: bool

    def texts(self) -> dict[str, str]:
        return {path.name: path.read_text(encoding="utf-8", errors="replace") for path in self.sources}

    def key(self) -> str:
        """A hash of all that affects the build. The worker's directory is left out, as it is new each run."""
        compilers = [require_host_compiler(), *([require_nvcc()] if self.with_cuda else [])]
        facts = (
            (self.name, self.with_cuda, self.is_standalone),
            [(path.name, path.read_text(errors="backslashreplace")) for path in self.sources],
            (self.cflags, self.cuda_cflags, self.ldflags, self.include_paths),
            _local_files(),
            [os.environ.get(variable) for variable in _BUILD_VARIABLES],
            [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in compilers],
            (sys.implementation.cache_tag, torch.__version__, torch.__file__),
        )
        return hashlib.sha256(repr(facts).replace(os.getcwd(), ".").encode()).hexdigest()[:32]


def _local_files() -> list[tuple[str, str]]:
    """Hashes the headers and sources that the entry has written to its directory, which it may #include."""
    return [
        (str(path), hashlib.sha256(path.read_bytes()).hexdigest())
        for path in sorted(Path().rglob("*"))
        if path.suffix in _INCLUDABLE and not path.parts[0].startswith(SCRATCH_PREFIX) and path.is_file()
    ]
