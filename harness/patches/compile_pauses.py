"""Telling the judge when a call stops to compile, so that the GPU's lock is not held for an idle GPU."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch

from harness.core.languages import COMPILERS
from harness.core.messages import Compiled, Compiling, Done
from harness.patches.patching import after_import, wrap
from harness.sandbox.channel import Channel

# By the module that an entry imports: the functions that are slow to compile, and that launch nothing.
_COMPILERS = (
    ("triton", "triton.runtime.jit:JITFunction", "_do_compile"),
    ("triton", "triton.runtime.build", "_build"),
    ("helion", "helion.runtime.kernel:BoundKernel", "__init__"),
    ("helion", "helion.runtime.kernel:BoundKernel", "to_triton_code"),
    *((it.module, *it.slow_step) for it in COMPILERS.values()),
)
# Only the thread that serves the judge may send it messages, so each thread has its own setting.
_this_thread = threading.local()


def install() -> None:
    for module, owner, name in _COMPILERS:
        after_import(module, functools.partial(wrap, owner, **{name: _compile_in_a_pause}))


@contextlib.contextmanager
def reported_to(judge: Channel | None) -> Iterator[None]:
    before, _this_thread.judge = getattr(_this_thread, "judge", None), judge
    try:
        yield
    finally:
        _this_thread.judge = before


@contextlib.contextmanager
def pause() -> Iterator[None]:
    judge = getattr(_this_thread, "judge", None)
    if judge is None or torch.cuda.is_current_stream_capturing():
        yield
        return
    torch.cuda.synchronize()
    judge.send(Compiling())
    try:
        with reported_to(None):
            yield
    finally:
        judge.send(Compiled())
        judge.receive(Done)


def _compile_in_a_pause(compile_kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    with pause():
        return compile_kernel(*args, **kwargs)
