"""Mend Triton's interpreter, so that a kernel on the CPU gives the GPU's values or is declined."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter as triton_interpreter
from triton.runtime.autotuner import Autotuner

from harness.worker.interpreter import libdevice, operations, reductions
from harness.worker.interpreter.floats import handle_of
from harness.worker.interpreter.limit import InterpreterLimit


def install(on_launch: Callable[[str], None]) -> None:
    """Call once, with TRITON_INTERPRET=1 set before Triton was imported, and before the entry is imported.

    `on_launch` gets the kernel function's name after each launch that ran to its end.
    """
    operations.install()
    reductions.install()
    libdevice.install()
    _type_scalar_arguments()
    _allow_run_time_loop_bounds()
    _watch_launches(on_launch)
    # With every timing equal, the autotuner keeps the first config that pruning left.
    Autotuner._bench = lambda *args, **kwargs: [0.0, 0.0, 0.0]


def _type_scalar_arguments() -> None:
    """A float argument is float32 on a GPU. As a Python float it would take the other operand's type."""
    convert = triton_interpreter._implicit_cvt

    def convert_argument(argument: Any) -> Any:
        if isinstance(argument, bool | float):
            dtype = tl.int1 if isinstance(argument, bool) else tl.float32
            return tl.tensor(handle_of(np.array([argument]), dtype), dtype)
        return convert(argument)

    triton_interpreter._implicit_cvt = convert_argument


def _allow_run_time_loop_bounds() -> None:
    """Triton 3.6 calls int() on a one-element array, which NumPy 2.4 refuses."""
    patch = triton_interpreter._patch_lang_tensor

    def patch_tensor(tensor: Any, *scope: Any) -> None:
        patch(tensor, *scope)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    triton_interpreter._patch_lang_tensor = patch_tensor


def _watch_launches(on_launch: Callable[[str], None]) -> None:
    launch = triton_interpreter.GridExecutor.__call__
    patch_language = triton_interpreter._patch_lang
    patched: dict[tuple[int, ...], Any] = {}

    def patch_once_a_launch(function: Any) -> Any:
        # Triton patches the whole language again on every call of a device function, which is slow.
        modules = tuple(
            id(value) for value in function.__globals__.values() if value is tl or value is tl.core
        )
        if modules not in patched:
            patched[modules] = patch_language(function)
        return patched[modules]

    def watched_launch(executor: Any, *args: Any, **kwargs: Any) -> None:
        requested = executor.grid

        def grid(arguments: dict[str, Any]) -> tuple[int, ...]:
            sizes = tuple(int(size) for size in (requested(arguments) if callable(requested) else requested))
            # Programs run one after another here, so one that waits for another would wait for ever.
            if kwargs.get("launch_cooperative_grid") and np.prod(sizes) > 1:
                raise InterpreterLimit("a cooperative launch, whose programs wait for each other")
            return sizes

        executor.grid = grid
        patched.clear()
        # Masked-off lanes routinely divide by zero and overflow. A GPU is silent about it, so NumPy must be.
        with np.errstate(all="ignore"):
            launch(executor, *args, **kwargs)
        on_launch(executor.fn.__name__)

    triton_interpreter._patch_lang = patch_once_a_launch
    triton_interpreter.GridExecutor.__call__ = watched_launch
