"""Showing each launch to Triton's compiler first, since the interpreter runs Python that no GPU would.

Only the front end runs, which holds all the rules of the language and takes milliseconds. What the later
stages refuse, such as too much shared memory, is left to `kh compile`.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.compiler import make_backend
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, KernelInterface

from harness.core.compilation import ARCHITECTURES, DEFAULT_ARCH
from harness.patches import compile_only
from harness.patches.patching import InterpreterLimit, replace, replaced, wrap


def install() -> None:
    compile_only.install_driver(ARCHITECTURES[DEFAULT_ARCH])
    compile_only.skip_timing()
    wrap(JITFunction, create_binder=_stop_after_front_end)
    wrap(InterpretedFunction, run=_check_then_run)


def leave_to_the_interpreter() -> None:
    """For a debugger: the compiler would refuse `breakpoint()`, and most uses of `print`."""
    replace(InterpretedFunction, run=InterpretedFunction.run.__wrapped__)


def _check_then_run(run: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _as_on_a_gpu():
        compile_only.compile_launch(JITFunction.run, _twin(kernel), *args, **kwargs)
    try:
        return run(kernel, *args, **kwargs)
    except InterpreterError as error:
        cause: BaseException = error
        while isinstance(cause, InterpreterError) and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, AssertionError | MemoryError):
            raise cause from None
        # The compiler takes this kernel, so the fault is the interpreter's.
        raise InterpreterLimit(f"{kernel.__name__} ({cause!r})") from cause


@functools.cache
def _twin(function: Any) -> Any:
    """The function that `triton.jit` would have returned on a GPU."""
    return JITFunction(function.fn, **function.kwargs)


class _PassingForTwin(KernelInterface):  # type: ignore[misc]
    __class__ = JITFunction

    def __getattr__(self, name: str) -> Any:
        return getattr(_twin(self), name)


def _stop_after_front_end(create_binder: Any, kernel: Any) -> Any:
    """Triton gives a kernel its `compile` function in this method."""
    binder = create_binder(kernel)
    replace(kernel, compile=_run_front_end)
    return binder


def _run_front_end(source: Any, target: Any, options: dict[str, Any]) -> Any:
    """The first steps of `triton.compile`. The result stands for the kernel in Triton's cache in memory."""
    backend, context = make_backend(target), ir.context()
    parsed = backend.parse_options(options)
    # Hashing is where Triton refuses a call to a function that lacks `triton.jit`.
    key = source.hash()
    ir.load_dialects(context)
    backend.load_dialects(context)
    source.make_ir(
        target, parsed, backend.get_codegen_implementation(parsed), backend.get_module_map(), context
    )
    return key


@contextlib.contextmanager
def _as_on_a_gpu() -> Iterator[None]:
    """Makes the compiler take every interpreted function, Triton's own among them, for its twin."""
    # `x.sum()` and the like forward to the interpreter, where the compiler needs the function itself.
    methods = {
        name: function
        for name in vars(tl.tensor)
        if isinstance(function := getattr(tl, name, None), InterpretedFunction)
    }
    bases, module = InterpretedFunction.__bases__, InterpretedFunction.__module__
    with triton.knobs.runtime.scope(), replaced(tl.tensor, **methods):
        triton.knobs.runtime.interpret = False
        InterpretedFunction.__bases__ = (_PassingForTwin,)
        InterpretedFunction.__module__ = property(lambda function: function.fn.__module__)
        try:
            yield
        finally:
            InterpretedFunction.__bases__, InterpretedFunction.__module__ = bases, module
