"""An entry as a PyTorch operator, with the problem's reference for every call unlike those that were judged.

This file is copied into each exported package, so it imports only torch and the standard library.
"""

import builtins
import functools
import importlib
import importlib.machinery
import importlib.util
import json
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils import _pytree as pytree

_VECTOR_BYTES = 16
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
Layout = tuple[str, list[int], list[int]]
"""What must match a judged call exactly, then the sizes and integers, then each tensor's element count."""


class Operator:
    def __init__(self, folder: Path, namespace: str) -> None:
        """`folder` holds judged.json, entry/ and problem/. The operator is `torch.ops.NAMESPACE.kernel`."""
        self._folder, self._namespace = folder, namespace
        self._judged = judged = json.loads((folder / "judged.json").read_text(encoding="utf-8"))
        self.hits = self.fallbacks = 0
        self.reference = load_reference(f"{namespace}_problem", folder / "problem", judged["backward_of"])
        self._outputs = pytree.treespec_loads(judged["outputs"])
        self._device_type = "cuda" if judged["capability"] else "cpu"
        self._needs_default_stream = judged["default_stream"]
        has_choice = self._needs_default_stream or torch.cuda.device_count() > 1
        self._must_switch = self._device_type == "cuda" and has_choice
        self._was_judged = functools.lru_cache(1024)(self._was_judged_uncached)

        inputs, returned = judged["schema"], ", ".join(["Tensor"] * self._outputs.num_leaves)
        self._library = torch.library.Library(namespace, "FRAGMENT")
        self.op = self._define("kernel", f"({inputs}) -> ({returned})", self._forward, self._fake)
        schema = f"(Tensor?[] cotangents_, int[] wanted_, {inputs}) -> Tensor[]"
        self._backward_op = self._define("kernel_backward", schema, self._backward, _fake_gradients)
        torch.library.register_autograd(
            self.op, self._differentiate, setup_context=_save_inputs, lib=self._library
        )

    def _define(self, name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
        """torch.library.custom_op would do, but its checks take longer than all the rest of a call."""
        self._library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
        self._library.impl(name, real, "CompositeExplicitAutograd")
        torch.library.register_fake(f"{self._namespace}::{name}", fake, lib=self._library)
        return getattr(getattr(torch.ops, self._namespace), name).default

    def __call__(self, *data: Any, fallback: Callable[[], Any] | None = None) -> Any:
        """`fallback` stands in for the reference, except inside a compiled operator."""
        # Eager calls bypass the operator, whose backward pass has to repeat the forward pass.
        if not torch.compiler.is_compiling():
            return self._counted(data, fallback)
        if not data or torch.is_autocast_enabled(self._device_type):
            return fallback() if fallback else self.reference(*data)
        return self.structured(self.op(*data))

    def structured(self, returned: Any) -> Any:
        """Arranges the operator's flat outputs as the reference's are."""
        return pytree.tree_unflatten(pytree.tree_leaves(returned), self._outputs)

    @functools.cached_property
    def entry(self) -> Callable[..., Any]:
        """Imported on first use, so that a machine which only falls back needs no compiler."""
        points, folders = self._judged["entry_points"], [self._folder / "entry", self._folder / "problem"]
        name = points[0]["file"].removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        # A constant that is made in inference mode could never be used in training.
        with torch.inference_mode(False):
            module = import_privately(f"{self._namespace}_entry", folders, name)
            point = next(it for it in points if callable(getattr(module, it["name"], None)))
            function = getattr(module, point["name"])
            if point["convention"] == "model":
                function = function()
                function = (
                    function.to(self._device_type) if isinstance(function, torch.nn.Module) else function
                )
        return (lambda *data: function(data)) if point["convention"] == "data" else function

    def covers(self, *data: Any) -> bool:
        """Whether this call would go to the entry."""
        return (
            self._was_judged(summary(data), torch.is_grad_enabled())
            and not torch.is_autocast_enabled(self._device_type)
            # CUDA cannot capture the default stream in a graph.
            and not (self._needs_default_stream and torch.cuda.is_current_stream_capturing())
        )

    def _was_judged_uncached(self, call: tuple[Any, ...], is_grad_enabled: bool) -> bool:
        tensors = {place: it for place, it in enumerate(call) if it[0] is torch.Tensor}
        devices = {it[1] for it in tensors.values()}
        if [it.type for it in devices] != [self._device_type]:
            return False
        capability = torch.cuda.get_device_capability(*devices) if self._device_type == "cuda" else ()
        wanted = {place for place, it in tensors.items() if is_grad_enabled and it[2]}
        return (
            list(capability) == self._judged["capability"]
            and wanted.issubset(self._judged["gradients"])
            and _lies_among(layout(call), self._judged["public"], self._judged["hidden"])
        )

    def _counted(self, data: Sequence[Any], fallback: Callable[[], Any] | None = None) -> Any:
        if self.covers(*data):
            self.hits += 1
            return self._as_judged(self.entry, data)
        self.fallbacks += 1
        return fallback() if fallback else self.reference(*data)

    def _as_judged(self, function: Callable[..., Any], data: Sequence[Any]) -> Any:
        """Calls it with its tensors' GPU as the current one, and on the default stream if it needs that."""
        if not self._must_switch:
            return function(*data)
        with torch.cuda.device_of(next(filter(torch.is_tensor, data))):
            return _on_default_stream(function, data) if self._needs_default_stream else function(*data)

    def _forward(self, *data: Any) -> Any:
        with torch.no_grad():
            return _as_returned(self._counted(data), data)

    def _fake(self, *data: Any) -> Any:
        # A reference may cache tensors, and fake ones must never meet real ones, so this is a new copy of it.
        package = f"{self._namespace}_fake"
        try:
            reference = load_reference(package, self._folder / "problem", self._judged["backward_of"])
            return _as_returned(reference(*data), data)
        finally:
            for name in [it for it in sys.modules if it.partition(".")[0] == package]:
                del sys.modules[name]

    def _differentiate(self, context: Any, *cotangents: Any) -> tuple[Any, ...]:
        data = [
            other if it is None else it
            for it, other in zip(context.saved_tensors, context.others, strict=True)
        ]
        wanted = [place for place, needs in enumerate(context.needs_input_grad) if needs is True]
        gradients = dict(zip(wanted, self._backward_op(list(cotangents), wanted, *data), strict=True))
        return tuple(gradients.get(place) for place in range(len(data)))

    def _backward(self, cotangents: list[Any], wanted: list[int], *data: Any) -> list[torch.Tensor]:
        if self.covers(*data) and set(wanted).issubset(self._judged["gradients"]):
            gradients = self._as_judged(lambda *it: _gradients(self.entry, it, wanted, cotangents), data)
        else:
            gradients = _gradients(self.reference, data, wanted, cotangents)
        return _unshared(gradients, (*data, *cotangents))


def _on_default_stream(function: Callable[..., Any], data: Sequence[Any]) -> Any:
    """Its torch calls go there too, so they stay in order with its launches, and autograd follows them."""
    current, default = torch.cuda.current_stream(), torch.cuda.default_stream()
    if current == default:
        return function(*data)
    default.wait_stream(current)
    try:
        with torch.cuda.stream(default):
            outputs = function(*data)
    finally:
        current.wait_stream(default)
    for output in pytree.tree_leaves(outputs):
        # Otherwise the default stream could reuse this memory while the current one still reads it.
        output.record_stream(current)
    return outputs


def _fake_gradients(cotangents: Any, wanted: list[int], *data: Any) -> list[torch.Tensor]:
    return [data[place].new_empty(data[place].shape) for place in wanted]


def _save_inputs(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*(it if isinstance(it, torch.Tensor) else None for it in inputs))
    ctx.others = [None if isinstance(it, torch.Tensor) else it for it in inputs]


def _gradients(
    function: Callable[..., Any], data: Sequence[Any], wanted: Sequence[int], cotangents: Sequence[Any]
) -> tuple[torch.Tensor, ...]:
    # torch switches autograd off inside an operator, and enable_grad alone does not undo that.
    with (
        torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False),
        torch.enable_grad(),
    ):
        data = [
            it.detach().requires_grad_(i in wanted) if torch.is_tensor(it) else it
            for i, it in enumerate(data)
        ]
        pairs = zip(pytree.tree_leaves(function(*data)), cotangents, strict=True)
        used = [
            (output, cotangent)
            for output, cotangent in pairs
            if output.requires_grad and cotangent is not None
        ]
        inputs = [data[place] for place in wanted]
        return torch.autograd.grad(
            [it for it, _ in used], inputs, [it for _, it in used], materialize_grads=True
        )


def _as_returned(outputs: Any, data: Sequence[Any]) -> Any:
    tensors = _unshared(pytree.tree_leaves(outputs), data)
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def _unshared(tensors: Sequence[torch.Tensor], inputs: Sequence[Any]) -> list[torch.Tensor]:
    """An operator's outputs must have the strides that its fake gives, and memory of their own."""
    taken = [it for it in inputs if isinstance(it, torch.Tensor)]
    for tensor in tensors:
        copies = tensor.storage_offset() or any(
            tensor.untyped_storage() is it.untyped_storage() for it in taken
        )
        taken.append(tensor.clone(memory_format=torch.contiguous_format) if copies else tensor.contiguous())
    return taken[len(taken) - len(tensors) :]


def summary(data: Sequence[Any]) -> tuple[Any, ...]:
    """All of a call's inputs but the tensors' values. It is made on every call, so it must be quick."""
    return tuple(map(_facts, data))


def _facts(value: Any) -> tuple[Any, ...]:
    if type(value) in _PLAIN_TENSORS:
        try:
            skew, shape, strides = value.data_ptr() % _VECTOR_BYTES, value.shape, value.stride()
            return torch.Tensor, value.device, value.requires_grad, value.dtype, skew, shape, strides
        except RuntimeError:
            pass  # It has no memory that a kernel could read: it is sparse, say, or inside torch.vmap.
    if isinstance(value, (int, float, str, torch.dtype)):
        return type(value), value
    return (list, summary(value)) if isinstance(value, (list, tuple)) else (type(None), type(value).__name__)


def layout(call: tuple[Any, ...]) -> Layout:
    kinds, sizes, counts = [], [], []
    for kind, *facts in call:
        if kind is torch.Tensor:
            *_, dtype, skew, shape, strides = facts
            kinds.append(f"{dtype} {len(shape)}-d {_order(shape, strides)}{' unaligned' if skew else ''}")
            sizes += shape
            counts.append(math.prod(shape))
        elif kind is list:
            items, integers, _ = layout(*facts)
            kinds.append(f"[{items}]")
            sizes += integers
        else:
            kinds.append("int" if kind is int else f"{kind.__name__} {facts[0]}")
            sizes += facts if kind is int else []
    return ", ".join(kinds), sizes, counts


def _order(shape: Sequence[int], strides: Sequence[int]) -> str:
    """The axes from the innermost out, and whether each is dense, broadcast, overlapping or spaced."""
    axes, span, words = [axis for axis, size in enumerate(shape) if size > 1], 1, []
    inner_first = sorted(axes, key=lambda axis: strides[axis])
    for axis in inner_first:
        stride = strides[axis]
        gap = "overlapping" if stride < span else f"spaced by {math.gcd(stride, _VECTOR_BYTES)}s"
        words.append("dense" if stride == span else gap if stride else "broadcast")
        span = stride * shape[axis] or span
    is_contiguous = 0 in shape or (inner_first == axes[::-1] and set(words) <= {"dense"})
    return "contiguous" if is_contiguous else str(list(zip(inner_first, words, strict=True)))


def _lies_among(call: Layout, public: list[Layout], hidden: list[Layout]) -> bool:
    """Only a size that hidden cases varied may be new, since the entry could be written for any other."""
    kind, sizes, counts = call
    public, judged = (
        [it for it in public if it[0] == kind],
        [it for it in (*public, *hidden) if it[0] == kind],
    )
    columns = list(zip(*(it[1] for it in judged), strict=True))
    free = {i for i, seen in enumerate(columns) if set(seen) - {it[1][i] for it in public}}

    def fits(size: int, seen: tuple[int, ...]) -> bool:
        return (
            min(seen) <= size <= max(seen)
            and size % (math.gcd(*seen) or 1) == 0
            and (size.bit_count() == 1 or any(it.bit_count() != 1 for it in seen))
            and all(size == sizes[i] for i, other in enumerate(columns) if other == seen)
        )

    return (
        any(all(i in free or size == it[1][i] for i, size in enumerate(sizes)) for it in judged)
        and all(fits(sizes[i], columns[i]) for i in free)
        and all(count <= max(it[2][i] for it in judged) for i, count in enumerate(counts))
    )


def load_reference(package: str, folder: Path, backward_of: Sequence[int]) -> Callable[..., Any]:
    reference: Callable[..., Any] = import_privately(package, [folder], "reference").reference
    return (
        (lambda *data: _gradients(reference, data[:-1], backward_of, data[-1:])) if backward_of else reference
    )


def import_privately(package: str, folders: list[Path], name: str) -> ModuleType:
    """Imports a file as part of `package`. Every problem has a `task.py`, so none may take that name."""
    own = {
        path.stem for folder in folders for path in folder.iterdir() if path.suffix == ".py" or path.is_dir()
    }
    # A folder of C++ named `cuda` or `triton` must not hide the library.
    own -= {path.name for folder in folders for path in folder.glob("*/") if not any(path.rglob("*.py"))}

    def import_own(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if level or (first := name.partition(".")[0]) not in own:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{package}.{first}"]

    class Loader(importlib.machinery.SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_own}
            super().exec_module(module)

    for path in (it for folder in folders for it in (folder, *folder.rglob("*")) if it.is_dir()):
        sys.path_importer_cache[str(path)] = importlib.machinery.FileFinder(str(path), (Loader, [".py"]))
    spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
    spec.submodule_search_locations = list(map(str, folders))
    sys.modules.setdefault(package, importlib.util.module_from_spec(spec))
    return importlib.import_module(f"{package}.{name}")
