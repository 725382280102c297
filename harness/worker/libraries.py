"""Choosing the patches for a worker that runs the entry, and noting what the entry does with each library."""

import functools
from dataclasses import dataclass, field

from harness.builds import cuda_build
from harness.builds.build_errors import build_failure
from harness.host.cache import extensions_cache
from harness.host.compatibility import why_triton_is_unsupported
from harness.patches import autotuning, compile_pauses, cpp_extension, launchers
from harness.patches.patching import after_import
from harness.worker import kernel_languages, memory_guard


@dataclass
class Observations:
    triton_kernels: set[str] = field(default_factory=set)
    warnings: dict[tuple[str, str], None] = field(default_factory=dict)

    def warn(self, rule: str, message: str) -> None:
        self.warnings[rule, message] = None


def patch_libraries(observations: Observations, *, on_gpu: bool, strict_configs: bool) -> None:
    """A module of patches imports its library, so each is imported only once the entry has done that."""

    def patch_torch() -> None:
        cpp_extension.explain_nvrtc_errors(build_failure, on_gpu=on_gpu)
        if on_gpu:
            launchers.before_graph_capture(memory_guard.stop_for_a_graph)

    def patch_triton() -> None:
        if on_gpu:
            launchers.note_triton_kernels(observations.triton_kernels.add)
        else:
            from harness.patches.interpreter import compiler_check, launches

            launches.install(observations.triton_kernels.add, observations.warn)
            compiler_check.install()
        autotuning.install()

    def patch_inductor() -> None:
        from harness.patches.interpreter import inductor

        inductor.install()

    def patch_helion() -> None:
        from harness.patches import helion_exchange, helion_policy

        if not on_gpu:
            helion_policy.emulate_for_interpreter()
        helion_policy.install(observations.warn, strict_configs=strict_configs)
        helion_exchange.take_from_others(observations.warn, strict_configs=strict_configs)

    after_import("torch", patch_torch)
    cuda_build.install(functools.partial(cuda_build.load_extension, on_gpu=on_gpu))
    kernel_languages.prepare(extensions_cache().parent, on_gpu=on_gpu)
    launchers.install()
    if on_gpu:
        compile_pauses.install()
    # An entry that uses an unsupported Triton is refused earlier, but torch may import it for any entry.
    if not why_triton_is_unsupported(on_gpu=on_gpu):
        after_import("triton", patch_triton)
        after_import("helion", patch_helion)
        if not on_gpu:
            after_import("torch._inductor.runtime.triton_heuristics", patch_inductor)
