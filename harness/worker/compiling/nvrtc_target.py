"""torch.cuda._compile_kernel without a GPU. nvcc stands in for NVRTC, which a CPU build of torch lacks."""

import dataclasses
import math
import re
import subprocess
from collections.abc import Sequence
from typing import Any

from harness.builds.build_errors import build_failure
from harness.builds.extension import KEEP_FILES, PTXAS_VERBOSE, device_code, scratch_folder
from harness.core.compilation import Kernel
from harness.host.toolkit import CannotBuildHere, require_host_compiler, require_nvcc
from harness.worker.compiling import ptxas_log
from harness.worker.compiling.ledger import Ledger, OutOfResources

_NVRTC_ONLY = re.compile(r"--?(default-device|device-as-default|device-int128|pch|minimal|builtin-)")
# Sources for NVRTC often define types such as uint32_t themselves, which clashes with nvcc's host headers.
_CLASH = re.compile(r'invalid redeclaration of type name "(\w+_t)"')
_SHARED_BYTES_WITHOUT_ASKING = 48 << 10


class _Launcher:
    def __init__(self, kernel: Kernel, ledger: Ledger) -> None:
        self._kernel, self._ledger = kernel, ledger
        self._shared_bytes_allowed = _SHARED_BYTES_WITHOUT_ASKING - 1

    def set_shared_memory_config(self, shared_mem_bytes: int) -> None:
        self._shared_bytes_allowed = max(self._shared_bytes_allowed, shared_mem_bytes)

    def __call__(
        self,
        grid: Sequence[int] = (1, 1, 1),
        block: Sequence[int] = (1, 1, 1),
        args: Any = None,
        shared_mem: int = 0,
        stream: Any = None,
    ) -> None:
        shared_bytes = self._kernel.shared_bytes + shared_mem
        kernel = dataclasses.replace(self._kernel, shared_bytes=shared_bytes, threads=math.prod(block))
        if excess := self._ledger.excess(kernel):
            raise OutOfResources(
                f"{kernel.name} needs too much {excess[2]}: {excess[0]}, and the limit is {excess[1]}"
            )
        if shared_mem > self._shared_bytes_allowed:
            raise OutOfResources(f"{kernel.name} must call set_shared_memory_config({shared_mem}) first")
        self._ledger.kernels[kernel] = None
        self._ledger.launched = True


def compile_kernel(
    ledger: Ledger,
    kernel_source: str,
    kernel_name: str,
    compute_capability: str | None = None,
    cuda_include_dirs: Sequence[str] | None = None,
    nvcc_options: Sequence[str] | None = None,
) -> _Launcher:
    options = [option for option in nvcc_options or () if not _NVRTC_ONLY.match(option)]
    options += [f"-I{folder}" for folder in cuda_include_dirs or ()]
    options += [f"-arch=sm_{compute_capability or ledger.target.name}"]
    log, files = _compile(kernel_source, kernel_name, options)
    kernels = ptxas_log.kernels_in(log, ledger, files)
    wanted = kernel_name.replace(" ", "")
    named = [kernel for kernel in kernels if kernel.name.replace(" ", "") == wanted]
    named = named or [kernel for kernel in kernels if wanted.partition("<")[0] in kernel.name]
    return _Launcher((named or kernels)[0], ledger)


def _compile(source: str, name: str, options: Sequence[str]) -> tuple[str, dict[str, bytes]]:
    # torch's build module is slow to import, and most entries never need it.
    from harness.builds import torch_extensions

    nvcc = require_nvcc()
    require_host_compiler()
    path = scratch_folder() / "kernel.cu"
    # Taking the kernel's address instantiates it if it is a template, and fails if there is no such kernel.
    path.write_text(f"{source}\nvoid* named_kernel = (void*){name};\n", encoding="utf-8")
    flags = [
        *options,
        *torch_extensions.nvrtc_flags(),
        PTXAS_VERBOSE,
        KEEP_FILES,
        f"--keep-dir={path.parent}",
    ]
    command: list[Any] = [nvcc, "-cubin", *flags, path, "-o", path.with_suffix(".cubin")]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    log = done.stdout.decode(errors="replace")
    if clash := _CLASH.search(log):
        raise CannotBuildHere(f"the source defines {clash[1]}, which NVRTC allows and nvcc does not")
    if done.returncode:
        raise build_failure(log, {path.name: source})
    return log, device_code(path.parent)
