"""Large tensors without their values, for compiling: a kernel depends on shapes, strides and dtypes alone.

Small tensors and tables of integers stay real, because host code reads lengths and offsets from them.
"""

import io
import math
import mmap
import pickle
from typing import Any

import cloudpickle
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness.runtime.tensor_trees import whole_storage
from harness.runtime.torch_internals import tree_leaves, tree_map

_LARGE_ELEMENTS = 1 << 18
_LARGEST_SENT_BYTES = 4 << 20
_RANDOM_FACTORIES = ("aten::rand", "aten::randn", "aten::randint")
_ALLOCATORS = ("aten::empty", "aten::new_empty")


def blank(shape: Any, dtype: torch.dtype, stride: Any = None) -> torch.Tensor:
    """Zeros whose pages cost nothing until they are touched."""
    layout = torch.empty(shape, dtype=dtype, device="meta")
    if stride is not None:
        layout = torch.empty_strided(shape, stride, dtype=dtype, device="meta")
    storage = _blank_storage(layout.untyped_storage().nbytes())
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, layout.shape, layout.stride())


def _blank_storage(size_bytes: int) -> torch.UntypedStorage:
    if size_bytes < _LARGE_ELEMENTS:
        return torch.zeros(size_bytes, dtype=torch.uint8, device="cpu").untyped_storage()
    pages = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()


class ShapesOnly(TorchDispatchMode):
    """Skips operators on large tensors, and returns zeros with the shape and strides of the real result."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first operator imports Dynamo, which takes seconds.
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Helion traces with fake tensors, which cost nothing already.
        tracing = types or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        result = None if tracing else _without_computing(func, args, kwargs)
        return func(*args, **kwargs) if result is None else result


def _without_computing(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = func._schema.name
    if name in _RANDOM_FACTORIES:
        shape = next(argument for argument in args if isinstance(argument, list | tuple))
        default = torch.int64 if name == "aten::randint" else torch.get_default_dtype()
        return blank(shape, kwargs.get("dtype") or default) if math.prod(shape) > _LARGE_ELEMENTS else None
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    if not name.startswith("aten::") or all(tensor.numel() <= _LARGE_ELEMENTS for tensor in tensors):
        return None
    if func.is_view or torch.Tag.inplace_view in func.tags or name.startswith(_ALLOCATORS):
        return None
    if name.endswith("_") and isinstance(args[0], torch.Tensor):
        return args[0] if args[0].is_floating_point() else None
    if func._schema.is_mutable:
        return None
    try:
        on_meta = {**kwargs, "device": "meta"} if "device" in kwargs else kwargs
        layouts = func(*tree_map(_to_meta, args), **tree_map(_to_meta, on_meta))
    except Exception:
        # Run the real operator: the result's shape depends on the values, or its error will be clearer.
        return None
    results = [leaf for leaf in tree_leaves(layouts) if leaf is not None]
    if not any(isinstance(leaf, torch.Tensor) and leaf.is_floating_point() for leaf in results):
        return None
    return tree_map(_from_meta, layouts)


def _to_meta(leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf
    return torch.empty_strided(leaf.shape, leaf.stride(), dtype=leaf.dtype, device="meta")


def _from_meta(leaf: Any) -> Any:
    return blank(leaf.shape, leaf.dtype, leaf.stride()) if isinstance(leaf, torch.Tensor) else leaf


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, torch.Tensor) or obj.layout != torch.strided:
            return None
        storage = obj.untyped_storage()
        values = None
        if storage.nbytes() <= (_LARGE_ELEMENTS if obj.is_floating_point() else _LARGEST_SENT_BYTES):
            values = whole_storage(obj).cpu().numpy().tobytes()
        layout = (obj.storage_offset(), tuple(obj.shape), obj.stride())
        return storage.nbytes(), values, obj.dtype, layout, obj.requires_grad, obj.is_cuda


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, pid: Any) -> torch.Tensor:
        size_bytes, values, dtype, layout, requires_grad, is_cuda = pid
        device = "cuda" if is_cuda else "cpu"
        storage = (
            torch.zeros(size_bytes, dtype=torch.uint8, device=device).untyped_storage()
            if is_cuda
            else _blank_storage(size_bytes)
        )
        if values:
            storage.copy_(torch.frombuffer(bytearray(values), dtype=torch.uint8).untyped_storage())
        return torch.empty(0, dtype=dtype, device=device).set_(storage, *layout).requires_grad_(requires_grad)


def pack(value: Any) -> bytes:
    file = io.BytesIO()
    _Packer(file).dump(value)
    return file.getvalue()


def unpack(blob: bytes) -> Any:
    return _Unpacker(io.BytesIO(blob)).load()
