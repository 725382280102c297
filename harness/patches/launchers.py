"""Watching and switching off the places where each library launches a kernel."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from harness.core.languages import COMPILERS
from harness.patches.patching import NeedsGpu, after_import, replace, replaced, require, wrap

# By the module that an entry imports: the class and the method that hand a launch to the driver.
_LAUNCHERS = {
    "torch": ("torch.cuda._utils:_CudaKernel", "__call__"),
    "triton": ("triton.backends.nvidia.driver:CudaLauncher", "__call__"),
    "triton.runtime.interpreter": ("triton.runtime.interpreter:GridExecutor", "__call__"),
    **{it.module: it.launcher for it in COMPILERS.values()},
}
_found: list[tuple[type, str]] = []


def install() -> None:
    """Finds each launcher when its library is imported, which is before it can have launched anything."""

    def find(owner: str, method: str) -> None:
        _found.append((require(owner, method), method))

    for module, launcher in _LAUNCHERS.items():
        after_import(module, functools.partial(find, *launcher))


@contextlib.contextmanager
def switched_off() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, method in _found:
            stack.enter_context(replaced(owner, **{method: lambda *args, **kwargs: None}))
        yield


def before_graph_capture(callback: Callable[[], None]) -> None:
    def capture_begin(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        callback()
        return original(*args, **kwargs)

    wrap("torch.cuda:CUDAGraph", capture_begin=capture_begin)


def note_triton_kernels(on_load: Callable[[str], None]) -> None:
    """`on_load` gets the name of each Triton kernel that is loaded on the GPU."""
    hooks = require("triton.knobs:runtime", "kernel_load_end_hook").kernel_load_end_hook
    hooks.add(lambda module, function, name, *rest: on_load(name))


def note_gluon_functions(on_define: Callable[[str], None], *, on_gpu: bool) -> None:
    """Gluon's kernels are loaded as Triton's, so only their definitions tell the two apart."""

    def create(original: Any, kernel: Any, function: Any, *args: Any, **kwargs: Any) -> None:
        on_define(function.__name__)
        original(kernel, function, *args, **kwargs)

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NeedsGpu(
            "Gluon has no interpreter. Check that it compiles with `kh compile`, or judge it on a GPU"
        )

    kind = require("triton.experimental.gluon._runtime:GluonJITFunction")
    wrap(kind, __init__=create)
    if not on_gpu:
        replace(kind, run=refuse)
