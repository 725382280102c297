"""The resources of each Triton kernel that `kh compile` has compiled."""

import dataclasses
import functools
import linecache
import re
import subprocess
import tempfile
from typing import Any

import triton
from triton.runtime.errors import OutOfResources

from harness.core.compilation import Code, Kernel
from harness.core.feedback import without_paths
from harness.worker.compiling import listings
from harness.worker.compiling.ledger import Ledger

_TENSOR_MEMORY_COLUMNS = 512


def record(ledger: Ledger, compiled: Any, is_launch: bool) -> None:
    kernel = _describe(compiled)
    # Triton checks these limits only on loading a kernel. Its autotuner skips a config that raises this.
    if excess := ledger.excess(kernel):
        raise OutOfResources(*excess)
    if (columns := getattr(compiled.metadata, "tmem_size", None) or 0) > _TENSOR_MEMORY_COLUMNS:
        raise OutOfResources(columns, _TENSOR_MEMORY_COLUMNS, "tensor memory")
    ledger.kernels[dataclasses.replace(kernel, code=_code(compiled)) if ledger.keeps_code else kernel] = None
    ledger.launched |= is_launch


@functools.cache
def _describe(compiled: Any) -> Kernel:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = re.findall(r"REG:(\d+) STACK:(\d+)", usage)
    registers, stack_bytes = (max(map(int, column)) for column in zip(*found, strict=True))
    metadata = compiled.metadata
    return Kernel(metadata.name, registers, stack_bytes, metadata.shared, metadata.num_warps * 32)


@functools.cache
def _code(compiled: Any) -> Code:
    function = compiled.src.fn.fn
    is_helions = "_default_launcher" in function.__globals__
    generated = linecache.getlines(function.__code__.co_filename) if is_helions else []
    return Code(
        without_paths(compiled.asm["ptx"]), listings.disassembled(compiled.asm["cubin"]), "".join(generated)
    )
