"""Taking over each launch of the interpreter, to check its memory accesses and run its programs in groups."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter as triton_interpreter
from triton.runtime.interpreter import interpreter_builder
from triton.runtime.jit import JITFunction

from harness.patches.interpreter import control_flow, libdevice, lockstep, memory, operations, reductions
from harness.patches.interpreter.bounds import Bounds
from harness.patches.interpreter.floats import handle_of
from harness.patches.interpreter.races import Races
from harness.patches.patching import InterpreterLimit, replace, replaced, wrap

_CALL_DEVICE_FUNCTION = triton_interpreter.InterpretedFunction.__call__
_LARGEST_GRID = (2**31 - 1, 65535, 65535)


def install(on_launch: Callable[[str], None], warn: Callable[[str, str], None]) -> None:
    """Call once, with TRITON_INTERPRET=1 set before Triton was imported, and before the entry is imported.

    `on_launch` gets the kernel function's name after each launch that ran to its end. `warn` gets a rule and
    a message.
    """
    operations.install()
    memory.install()
    reductions.install()
    libdevice.install()
    control_flow.install()
    lockstep.install()
    wrap(triton_interpreter, _implicit_cvt=_convert_argument)
    # Triton repeats each integer operation in 64 bits, for an assertion that it then leaves out.
    options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)
    replace(interpreter_builder, options=options)
    _watch_launches(on_launch, warn)


def _convert_argument(convert: Any, argument: Any) -> Any:
    # A float argument is float32 on a GPU. As a Python float it would take the other operand's type.
    if isinstance(argument, bool | float):
        dtype = tl.int1 if isinstance(argument, bool) else tl.float32
        return tl.tensor(handle_of(np.array([argument]), dtype), dtype)
    converted = convert(argument)
    if isinstance(tensor := triton_interpreter._unwrap_tensor(argument), torch.Tensor):
        interpreter_builder.bounds.add(tensor, converted.handle)
    return converted


def _watch_launches(on_launch: Callable[[str], None], warn: Callable[[str, str], None]) -> None:
    patched: dict[int, Any] = {}

    def patch_once_a_launch(patch_language: Any, function: Any) -> Any:
        # Triton patches the whole language again on every call of a device function, and never undoes that.
        if (module := id(function.__globals__)) not in patched:
            patched[module] = patch_language(function)
        return triton_interpreter._LangPatchScope()

    def watched_launch(launch: Any, executor: Any, /, *args: Any, **kwargs: Any) -> None:
        kernel, requested = executor.fn, executor.grid

        def take_over(arguments: dict[str, Any]) -> tuple[int, ...]:
            """Triton calls this to get the grid. It is told to run one program, in which we run them all."""
            grid = _checked_grid(requested(arguments) if callable(requested) else requested, kwargs)
            for name, value in arguments.items():
                if region := getattr(getattr(value, "dtype", None), "region", None):
                    region.name = name
            if math.prod(grid) > 1:
                interpreter_builder.races = Races(interpreter_builder.bounds, math.prod(grid), warn)
            executor.fn = lambda **_: _run_on_device(kernel, arguments, grid)
            return (1,)

        executor.grid = take_over
        interpreter_builder.bounds, interpreter_builder.races = Bounds(kernel.__name__), None
        try:
            # Masked-off lanes routinely divide by zero and overflow. A GPU is silent about it.
            with np.errstate(all="ignore"):
                launch(executor, *args, **kwargs)
        finally:
            interpreter_builder.races = None
            while patched:
                patched.popitem()[1].restore()
        on_launch(kernel.__name__)

    # As on a GPU, host code cannot call a device function, not even `tl.cdiv`.
    replace(triton_interpreter.InterpretedFunction, __call__=JITFunction.__call__)
    wrap(triton_interpreter, _patch_lang=patch_once_a_launch)
    wrap(triton_interpreter.GridExecutor, __call__=watched_launch)


def _run_on_device(kernel: Callable[..., None], arguments: dict[str, Any], grid: tuple[int, ...]) -> None:
    run, races = functools.partial(lockstep.run_programs, kernel, arguments, grid), interpreter_builder.races
    with replaced(triton_interpreter.InterpretedFunction, __call__=_CALL_DEVICE_FUNCTION):
        if races:
            races.watch(run)
        else:
            run()


def _checked_grid(sizes: Any, options: dict[str, Any]) -> tuple[int, ...]:
    grid = (*map(operator.index, sizes), 1, 1)[:3]
    if any(size > most for size, most in zip(grid, _LARGEST_GRID, strict=True)):
        raise RuntimeError(f"the grid {grid} is larger than CUDA allows, which is {_LARGEST_GRID}")
    # Not all programs run at once here, so one that waits for another would wait for ever.
    if options.get("launch_cooperative_grid") and math.prod(grid) > 1:
        raise InterpreterLimit("a cooperative launch, whose programs wait for each other")
    return grid
