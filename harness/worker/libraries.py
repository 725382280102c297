"""Preparing the kernel libraries for an entry, and noting what it does with them."""

from dataclasses import dataclass, field
from typing import Any

from harness.worker.import_hooks import after_import


@dataclass
class Observations:
    triton_kernels: set[str] = field(default_factory=set)
    warnings: dict[tuple[str, str], None] = field(default_factory=dict)

    def warn(self, rule: str, message: str) -> None:
        self.warnings[rule, message] = None


def prepare_libraries(*, on_gpu: bool, strict_configs: bool) -> Observations:
    observations = Observations()

    def note_loaded_kernel(module: Any, function: Any, name: str, *rest: Any) -> None:
        observations.triton_kernels.add(name)

    def prepare_triton() -> None:
        if on_gpu:
            import triton

            triton.knobs.runtime.kernel_load_end_hook.add(note_loaded_kernel)
        else:
            from harness.runtime import interpreter

            interpreter.install(observations.triton_kernels.add)

    def prepare_helion() -> None:
        from harness.worker import helion_policy

        helion_policy.install(strict_configs=strict_configs, on_cpu=not on_gpu, warn=observations.warn)

    after_import("triton", prepare_triton)
    after_import("helion", prepare_helion)
    return observations
