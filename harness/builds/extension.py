"""One C++ or CUDA extension that an entry asks for."""

import hashlib
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from harness.core.building import INCLUDABLE
from harness.host.toolkit import require_host_compiler, require_nvcc

SCRATCH_PREFIX = ".build-"
COMPILER_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "PYTORCH_NVCC")
# A CPU build of torch lacks the header that CMake generates for c10/cuda.
NO_CMAKE = "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"
PTXAS_VERBOSE = "-Xptxas=-v"
KEEP_FILES = "--keep"


def scratch_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=Path.cwd()))


def device_code(folder: Path) -> dict[str, bytes]:
    """The PTX and the cubins that nvcc has left there, when it was given KEEP_FILES."""
    return {it.name: it.read_bytes() for it in sorted(folder.iterdir()) if it.suffix in (".ptx", ".cubin")}


@dataclass(frozen=True)
class Extension:
    name: str
    sources: tuple[Path, ...]
    cflags: tuple[str, ...]
    cuda_cflags: tuple[str, ...]
    ldflags: tuple[str, ...] = ()
    include_paths: tuple[str, ...] = ()
    with_cuda: bool = False
    is_python_module: bool = True
    is_standalone: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Extension":
        """From the arguments of torch's `_jit_compile`."""
        named = [given["sources"]] if isinstance(given["sources"], str) else given["sources"]
        sources = tuple(Path(os.path.abspath(source)) for source in named)
        has_cuda_source = any(source.suffix in (".cu", ".cuh") for source in sources)
        return cls(
            name=given["name"],
            sources=sources,
            cflags=tuple(given["extra_cflags"] or ()),
            cuda_cflags=tuple(given["extra_cuda_cflags"] or ()),
            ldflags=tuple(given["extra_ldflags"] or ()),
            include_paths=tuple(map(os.path.abspath, given["extra_include_paths"] or ())),
            with_cuda=has_cuda_source if given["with_cuda"] is None else bool(given["with_cuda"]),
            is_python_module=given["is_python_module"],
            is_standalone=given["is_standalone"],
        )

    @property
    def file_name(self) -> str:
        return self.name if self.is_standalone else f"{self.name}.so"

    def texts(self) -> dict[str, str]:
        return {path.name: path.read_text(encoding="utf-8", errors="replace") for path in self.sources}

    def key(self, *more_facts: object) -> str:
        """A hash of all that affects the build. The worker's directory is left out, as it is new each run."""
        facts = (
            (self.name, self.with_cuda, self.is_standalone),
            [(path.name, path.read_bytes()) for path in self.sources],
            (self.cflags, self.cuda_cflags, self.ldflags, self.include_paths),
            _local_files(),
            more_facts,
            os.environ.get("TORCH_CUDA_ARCH_LIST") if self.with_cuda else None,
            toolchain(with_cuda=self.with_cuda),
        )
        return hashlib.sha256(repr(facts).replace(os.getcwd(), ".").encode()).hexdigest()[:32]


def toolchain(*, with_cuda: bool) -> object:
    """The facts about this machine that affect a build."""
    compilers = [require_host_compiler(), *([require_nvcc()] if with_cuda else [])]
    return (
        [os.environ.get(variable) for variable in ("CC", "CXX", "CPATH", "CUTLASS_DIR", *COMPILER_VARIABLES)],
        [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in compilers],
        (sys.implementation.cache_tag, torch.__version__, torch.__file__),
    )


def _local_files() -> list[tuple[str, str]]:
    """Hashes the headers and sources that the entry has written to its directory, which it may #include."""
    return [
        (str(path), hashlib.sha256(path.read_bytes()).hexdigest())
        for path in sorted(Path().rglob("*"))
        if path.suffix in INCLUDABLE and not path.parts[0].startswith(SCRATCH_PREFIX) and path.is_file()
    ]
