"""Having Triton compile each kernel that is launched, and launch nothing."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction

from harness.schema.compilation import Kernel
from harness.worker.compiling.ledger import Ledger
from harness.worker.compiling.pretend_gpu import GPU

_TENSOR_MEMORY_COLUMNS = 512


def install(ledger: Ledger) -> None:
    run = JITFunction.run
    described: dict[str, Kernel] = {}

    def compile_only(function: Any, *args: Any, warmup: bool, **kwargs: Any) -> Any:
        compiled = run(function, *args, warmup=True, **kwargs)
        if compiled.hash not in described:
            described[compiled.hash] = _describe(compiled)
        kernel = described[compiled.hash]
        # Triton checks these limits only on loading a kernel. Its autotuner skips a config that raises this.
        if excess := ledger.excess(kernel):
            raise OutOfResources(*excess)
        if (columns := getattr(compiled.metadata, "tmem_size", None) or 0) > _TENSOR_MEMORY_COLUMNS:
            raise OutOfResources(columns, _TENSOR_MEMORY_COLUMNS, "tensor memory")
        ledger.kernels[kernel] = None
        ledger.launched |= not warmup
        return compiled

    triton.runtime.driver.set_active(_driver(ledger))
    JITFunction.run = compile_only
    Autotuner.do_bench = staticmethod(_call_once)


def _call_once(call: Callable[[], None], **options: Any) -> list[float]:
    call()
    return [1.0, 1.0, 1.0]


def _driver(ledger: Ledger) -> Any:
    target = ledger.target
    properties = {
        "max_shared_mem": target.shared_bytes,
        "max_num_regs": 65536,
        "multiprocessor_count": target.sm_count,
        "warpSize": 32,
    }
    return SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", target.number, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=lambda: GPU,
        get_device_capability=lambda device=None: target.capability,
        utils=SimpleNamespace(get_device_properties=lambda device: properties),
    )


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
