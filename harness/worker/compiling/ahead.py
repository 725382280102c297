"""A worker that compiles shapes into the entry's cache, ahead of the worker that is being judged.

It has the same device and libraries as that one, so it makes the very cache keys that will be looked up.
"""

import os

import torch

from harness.core.compilation import AHEAD_GPU_BYTES, CompileCall
from harness.core.messages import Done, StartDevice
from harness.patches import compile_only
from harness.patches.patching import after_import
from harness.runtime import shapes_only
from harness.sandbox.channel import Parcel
from harness.sandbox.requests import Startup
from harness.worker import main
from harness.worker.compiling.main import call_for_compiling


class AheadWorker(main.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.handlers[CompileCall] = self._compile

    def patch_libraries(self, *, strict_configs: bool) -> None:
        def leave_generated_code() -> None:
            from harness.patches import helion_exchange

            helion_exchange.leave_for_others(self.observations.warnings, strict_configs=strict_configs)

        after_import("triton", compile_only.skip_launches)
        after_import("triton", compile_only.shuffle_configs)
        after_import("helion", leave_generated_code)
        super().patch_libraries(strict_configs=strict_configs)

    def _start_device(self, parcel: Parcel[StartDevice]) -> Done:
        # It launches nothing, and a context with one work queue is made in a third of the time.
        os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
        torch.cuda.set_per_process_memory_fraction(min(AHEAD_GPU_BYTES / torch.cuda.mem_get_info()[1], 1.0))
        return Done()

    def _compile(self, parcel: Parcel[CompileCall]) -> Done:
        with torch.no_grad():
            # The judge calls a case without gradients first, and an entry may then use other kernels.
            for gradient_inputs in dict.fromkeys([(), parcel.message.gradient_inputs]):
                call_for_compiling(self.entry, shapes_only.unpack(parcel.blob), gradient_inputs)
        return Done()


def serve(startup: Startup) -> None:
    main.serve(startup, AheadWorker)
