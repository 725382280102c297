"""Triton that compiles the kernel of each launch, and neither runs nor times it.

`kh compile` and the workers that compile ahead use all of this. The interpreter uses the driver, the untimed
autotuner and `compile_launch`, and then runs the kernel itself.
"""

import random
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from harness.core.compilation import Architecture
from harness.patches.patching import replace, require, wrap

_AUTOTUNER = "triton.runtime.autotuner:Autotuner"


def compile_launch(run: Any, kernel: Any, /, *args: Any, warmup: bool = False, **kwargs: Any) -> Any:
    """With `warmup`, a kernel's `run` does all that a launch does, up to loading the kernel."""
    return run(kernel, *args, warmup=True, **kwargs)


def skip_launches(on_compiled: Callable[[Any, bool], None] = lambda compiled, is_launch: None) -> None:
    """`on_compiled` gets each compiled kernel, and whether the entry asked to launch it too."""

    def compile_and_report(run: Any, kernel: Any, /, *args: Any, warmup: bool, **kwargs: Any) -> Any:
        compiled = compile_launch(run, kernel, *args, **kwargs)
        on_compiled(compiled, not warmup)
        return compiled

    wrap("triton.runtime.jit:JITFunction", run=compile_and_report)
    wrap("triton.runtime.interpreter:InterpretedFunction", run=compile_launch)
    skip_timing()


def skip_timing() -> None:
    """Has the autotuner try each config once. With all times equal, it keeps the first that compiles."""

    def call_once(launch: Callable[[], None], **options: Any) -> list[float]:
        launch()
        return [1.0, 1.0, 1.0]

    replace(_AUTOTUNER, do_bench=staticmethod(call_once))
    # These times mean nothing, so a worker that really times the configs must not find them on disk.
    replace(_AUTOTUNER, check_disk_cache=lambda tuner, key, configs, benchmark: benchmark())


def shuffle_configs() -> None:
    """Shapes often share their configs, so workers that begin at different ones share the compiling."""

    def in_random_order(prune: Any, tuner: Any, options: Any) -> list[Any]:
        configs = list(prune(tuner, options))
        return random.SystemRandom().sample(configs, len(configs))

    wrap(_AUTOTUNER, prune_configs=in_random_order)


def install_driver(target: Architecture) -> None:
    """For a machine without that GPU: a driver that can describe it to the compiler, and nothing more."""

    def cannot_time() -> NoReturn:
        raise RuntimeError("timing a kernel requires CUDA")

    properties = {
        "max_shared_mem": target.shared_bytes,
        "max_num_regs": 65536,
        "multiprocessor_count": target.sm_count,
        "warpSize": 32,
    }
    gpu_target = require("triton.backends.compiler:GPUTarget")("cuda", target.number, 32)
    driver = SimpleNamespace(
        get_current_target=lambda: gpu_target,
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=lambda: torch.device("cuda:0"),
        get_device_capability=lambda device=None: target.capability,
        get_device_interface=cannot_time,
        get_benchmarker=cannot_time,
        utils=SimpleNamespace(get_device_properties=lambda device: properties),
    )
    require("triton.runtime:driver").set_active(driver)
