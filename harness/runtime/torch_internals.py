"""Every use of torch's private API by the judging loop."""

import contextlib
import ctypes
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree

tree_leaves = _pytree.tree_leaves
tree_map = _pytree.tree_map


def new_profiler(gpu: bool, operators: bool) -> Any:
    """Uses the autograd profiler directly, because its wrapper torch.profiler imports all of Inductor."""
    return torch.autograd.profiler.profile(
        use_cpu=operators or not gpu,
        use_device="cuda" if gpu else None,
        use_kineto=True,
        experimental_config=torch._C._profiler._ExperimentalConfig(profile_all_threads=operators),
    )


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """Bypass any function or dispatch mode that an entry has left active."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


def times_written(tensor: torch.Tensor) -> int:
    """Counts in-place operators on it and on its views, but not those that go through `.data`."""
    return tensor._version


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that this is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def toggled(tensor: torch.Tensor, *, conjugate: bool, negative: bool) -> torch.Tensor:
    """Flips the flags by which a view is conjugated or negated only when it is read. No kernel runs."""
    tensor = tensor.conj() if conjugate else tensor
    return torch._neg_view(tensor) if negative else tensor


def float8_product(left: torch.Tensor, right: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return torch._scaled_mm(left, right, scale, scale, out_dtype=torch.bfloat16)


def compiled_for_each_shape(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Raises Dynamo's recompile limit, past which it would silently run the function uncompiled."""
    importlib.import_module("torch._dynamo").config.recompile_limit = 256
    return torch.compile(function, dynamic=False)


def copy_into(destination: torch.Tensor, source: torch.Tensor) -> None:
    """Copies through the immutable base type, so that an entry's patch of Tensor.copy_ is not called."""
    torch._C.TensorBase.copy_(destination, source)


def demangled(symbol: str) -> str:
    # A short plain name, such as `f`, would be read as the code of a type.
    return str(torch._C._demangle(symbol)) if symbol.startswith("_Z") else symbol


def memory_pool(allocate: Any, free: Any) -> Any:
    """A pool that gets its memory from two ctypes functions. The public way needs them in a library."""
    addresses: Any = (ctypes.cast(function, ctypes.c_void_p).value for function in (allocate, free))
    return torch.cuda.MemPool(torch._C._cuda_customAllocator(*addresses))
