"""The worker for `kh compile`."""

import ctypes
import functools
import os
import pickle
from collections.abc import Sequence
from typing import Any

import torch

from harness.builds import cuda_build
from harness.core.compilation import (
    ARCHITECTURES,
    DEFAULT_ARCH,
    Architecture,
    CompileCall,
    CompiledCall,
    KeepCode,
    within_code_limit,
)
from harness.core.messages import Done, Load, Raised
from harness.patches import compile_only, pretend_gpu
from harness.patches.patching import after_import, replace
from harness.runtime import shapes_only
from harness.runtime.gradients import floating_outputs
from harness.sandbox.channel import Parcel
from harness.sandbox.requests import Startup
from harness.worker import destinations, kernel_languages, kernelbench_stand_in, main
from harness.worker.compiling import nvrtc_target
from harness.worker.compiling.cuda_target import ExtensionCompiler
from harness.worker.compiling.ledger import CannotFollow, Ledger
from harness.worker.entry import EntryFunction, call_entry, import_entry
from harness.worker.failures import describe_failure

# No value in a tensor can cause these, so they are the entry's mistakes even if its kernels have not run.
_MISTAKES = (NameError, TypeError, AttributeError, ctypes.ArgumentError)


class CompilingWorker(main.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.ledger = Ledger(target=ARCHITECTURES[DEFAULT_ARCH])
        self._entry: EntryFunction | None = None
        self.handlers |= {
            Architecture: self._set_target,
            KeepCode: self._keep_code,
            CompileCall: self._compile,
        }

    def patch_libraries(self, *, strict_configs: bool) -> None:
        ledger = self.ledger

        def leave_uncompiled(model: Any = None, **options: Any) -> Any:
            ledger.warn("not-compiled", "What torch.compile generates is compiled only on a GPU.")
            return leave_uncompiled if model is None else model

        def patch_torch() -> None:
            replace(torch, compile=leave_uncompiled)
            replace(torch.cuda, _compile_kernel=functools.partial(nvrtc_target.compile_kernel, ledger))

        def patch_triton() -> None:
            from harness.worker.compiling import triton_target

            compile_only.install_driver(ledger.target)
            compile_only.skip_launches(functools.partial(triton_target.record, ledger))

        def patch_helion() -> None:
            from harness.patches import helion_policy

            helion_policy.emulate_for_compiler(ledger.target)
            helion_policy.install(ledger.warn, strict_configs=strict_configs)

        kernelbench_stand_in.install(pretend_gpu.GPU)
        kernel_languages.refuse_what_cannot_compile()
        cuda_build.install(ExtensionCompiler(ledger).load)
        after_import("torch", patch_torch)
        after_import("triton", patch_triton)
        after_import("helion", patch_helion)

    def _set_target(self, parcel: Parcel[Architecture]) -> Done:
        self.ledger.target = target = parcel.message
        os.environ["TORCH_CUDA_ARCH_LIST"] = f"{target.capability[0]}.{target.capability[1]}{target.suffix}"
        return Done()

    def _keep_code(self, parcel: Parcel[KeepCode]) -> Done:
        self.ledger.keeps_code = True
        return Done()

    def _load(self, parcel: Parcel[Load]) -> Done | Raised:
        self.patch_libraries(strict_configs=parcel.message.strict_configs)
        cuda_build.configure(plain_build=parcel.message.plain_build)
        setup = pickle.loads(parcel.blob)
        try:
            with pretend_gpu.pretending(self.ledger.target):
                self._entry = import_entry(parcel.message, setup, self.device, lambda rule, text: None)
        except BaseException as error:
            return self._failure(error) or Done()
        return Done()

    def _compile(self, parcel: Parcel[CompileCall]) -> CompiledCall:
        ledger, failure = self.ledger, None
        ledger.launched = False
        data = shapes_only.unpack(parcel.blob)
        if wanted := parcel.message.destinations:
            blanks = [shapes_only.blank(shape, getattr(torch, dtype)) for dtype, shape in wanted.tensors]
            destinations.give(blanks, is_tuple=wanted.is_tuple)
        try:
            if self._entry:
                with pretend_gpu.tensors_on_gpu(), shapes_only.ShapesOnly(), torch.no_grad():
                    call_for_compiling(self._entry, data, parcel.message.gradient_inputs)
        except BaseException as error:
            failure = self._failure(error)
        kernels, ledger.kernels = tuple(within_code_limit(ledger.kernels)), {}
        return CompiledCall(kernels, tuple(ledger.warnings), failure)

    def _failure(self, error: BaseException) -> Raised | None:
        """None if the error may only be there because the kernels were not run."""
        raised = describe_failure(error, on_gpu=False)
        unregistered = self.ledger.loaded_stand_in and "_OpNamespace" in raised.summary
        skipped = self.ledger.launched or self.ledger.loaded_stand_in
        if isinstance(error, CannotFollow):
            reason = str(error)
        elif unregistered or (raised.kind == "runtime" and skipped and not isinstance(error, _MISTAKES)):
            reason = f"an error that may come of not running the kernels ({raised.summary})"
        else:
            return raised
        self.ledger.warn("stopped-early", f"The entry was followed only as far as {reason}.")
        return None


def call_for_compiling(entry: EntryFunction, data: Any, gradient_inputs: Sequence[int]) -> None:
    """The judge has no reference output here to shape a cotangent by, so the entry's own output is used."""
    cotangents: list[torch.Tensor] = []

    def forward(inputs: Any) -> Any:
        output = entry(inputs)
        for it in floating_outputs(output) if gradient_inputs else ():
            cotangents.append(torch.zeros(it.shape, dtype=it.dtype, device=it.device))
        return output

    call_entry(forward, data, gradient_inputs, cotangents)


def serve(startup: Startup) -> None:
    main.serve(startup, CompilingWorker)
