"""Running many programs of a launch at once, since the interpreter's time goes to Python and not to NumPy.

Every value gets a first axis with a row for each program, or a single row where all agree. Programs that
would branch apart, or need an operation that is not here, have their stores undone and run in smaller groups.
"""

import contextlib
import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from numpy.typing import NDArray
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, interpreter_builder

from harness.patches.interpreter import progress
from harness.patches.interpreter.operations import FLOAT_ARITHMETIC
from harness.patches.patching import release, replace, wrap

LARGEST_GROUP = 8192
# Larger arrays gain nothing, and fall out of the processor's cache.
_MOST_ELEMENTS = 1 << 18
_MOST_UNDO_ELEMENTS = 1 << 24
# fmt: off
_SAME_FOR_ANY_SHAPE = FLOAT_ARITHMETIC | {
    "add", "addptr", "and", "ashr", "assert", "assume", "barrier", "bitcast", "fabs", "fp_ext", "fp_to_fp",
    "fp_to_si", "fp_to_ui", "fp_trunc", "iabs", "idiv", "int_cast", "int_to_ptr", "lshr", "maxsi", "maxui",
    "minsi", "minui", "mul", "or", "ptr_to_int", "sdiv", "select", "shl", "si_to_fp", "srem", "sub", "udiv",
    "ui_to_fp", "umulhi", "urem", "xor",
    # These touch only the last axes, or scalars, or leave the work to the masked load and store.
    "dot", "split", "get_num_programs", "load", "store", "make_tensor_descriptor", "descriptor_load",
    "descriptor_store", "make_block_ptr", "tensor_pointer_load", "tensor_pointer_store",
}
# fmt: on


class Diverged(BaseException):
    """The group must be split: programs with equal keys stay together, and with no keys each runs alone."""

    def __init__(self, keys: NDArray[Any] | None = None) -> None:
        self.keys = keys


def is_on() -> bool:
    return type(interpreter_builder) is _Builder


def agreed(values: NDArray[Any]) -> Any:
    """The one value that all programs hold, for a branch or the length of a loop."""
    values = values.reshape(-1)
    if len(values) > 1 and (values != values[0]).any():
        raise Diverged(values)
    return values[0]


def polls(*hints: Any, **named_hints: Any) -> bool:
    """Whether a load is volatile or has the `.cv` modifier, as when it waits for another program."""
    return any(it is True or it in (ir.CACHE_MODIFIER.CV, "cv") for it in (*hints, *named_hints.values()))


def install() -> None:
    for attribute in list(vars(InterpreterBuilder)):
        name = attribute.removeprefix("create_")
        is_ready = (
            name in _SAME_FOR_ANY_SHAPE or name.startswith(("fcmp", "icmp")) or attribute in vars(_Builder)
        )
        if name != attribute and not is_ready:
            replace(_Builder, **{attribute: _needs_each_alone})
    wrap(interpreter.TensorDescHandle, materialize_pointers=_descriptor_pointers)
    if release("triton") < (3, 8):
        wrap(interpreter.BlockPointerHandle, materialize_pointers=_block_pointers)
    if release("triton") >= (3, 9):
        # The interpreter would drop the modifier, which `polls` needs.
        replace(InterpreterBuilder, get_cache_policy=lambda _, modifier, eviction_policy: modifier)


def run_programs(kernel: Callable[..., None], arguments: dict[str, Any], grid: tuple[int, ...]) -> None:
    """Runs every program of a launch, in the largest groups that can run in lockstep."""
    interpreter_builder.set_grid_dim(*grid)
    total, done = math.prod(grid), 0
    progress.note_programs(kernel, done, total)
    for first in range(0, total, LARGEST_GROUP):
        # The lowest program goes first, since a later one may wait for it.
        pending = [(first, np.arange(first, min(first + LARGEST_GROUP, total)))]
        while pending:
            _, group = heapq.heappop(pending)
            if parts := _run_or_split(kernel, arguments, group, grid):
                for part in parts:
                    heapq.heappush(pending, (int(part[0]), part))
            else:
                done += len(group)
                progress.note_programs(kernel, done, total)


def _run_or_split(
    kernel: Callable[..., None], arguments: dict[str, Any], group: NDArray[Any], grid: tuple[int, ...]
) -> list[NDArray[Any]]:
    """Returns nothing if the group ran, or else the groups to run in its place."""
    ids = np.unravel_index(group, grid)
    if interpreter_builder.races:
        interpreter_builder.races.begin_group(group)
    if len(group) == 1:
        interpreter_builder.set_grid_idx(*(int(axis[0]) for axis in ids))
        kernel(**arguments)
        return []
    try:
        with _together([axis.astype(np.int32) for axis in ids]):
            kernel(**arguments)
        return []
    except Diverged as diverged:
        keys = group if diverged.keys is None else diverged.keys
    except Exception:
        # If the kernel is at fault, one of its programs will raise this again.
        keys = group
    order = np.argsort(keys, kind="stable")
    return np.split(group[order], np.unique(keys[order], return_index=True)[1][1:])


@contextlib.contextmanager
def _together(program_ids: Sequence[NDArray[np.int32]]) -> Iterator[None]:
    """Runs the body for the programs with these ids, given for each axis. An exception undoes its stores."""
    builder = interpreter_builder
    builder.__class__ = _Builder
    builder.program_ids, builder.undo, builder.undo_elements = program_ids, [], 0
    try:
        yield
    except BaseException:
        for addresses, values, mask in reversed(builder.undo):
            interpreter._interpreter.store(addresses, values, mask)
        raise
    finally:
        builder.__class__, builder.undo = InterpreterBuilder, []


def _needs_each_alone(*args: Any, **kwargs: Any) -> NoReturn:
    raise Diverged


def _alike(*handles: Any) -> list[Any]:
    shape = np.broadcast_shapes(*(handle.data.shape for handle in handles))
    return [TensorHandle(np.broadcast_to(handle.data, shape), handle.dtype) for handle in handles]


class _Builder(InterpreterBuilder):  # type: ignore[misc]
    def require_room(self, shape: Sequence[int]) -> None:
        """Splits the group if a block of this shape for each of its programs would be too large."""
        programs, fitting = len(self.program_ids[0]), max(_MOST_ELEMENTS // math.prod(shape), 1)
        if programs > fitting:
            raise Diverged(np.arange(programs) // fitting)

    def create_get_program_id(self, axis: int) -> Any:
        return TensorHandle(self.program_ids[axis], tl.int32)

    def create_make_range(self, block: Any, start: int, stop: int) -> Any:
        self.require_room([stop - start])
        return TensorHandle(np.arange(start, stop, dtype=np.int32)[None], tl.int32)

    def create_splat(self, block: Any, scalar: Any) -> Any:
        column = scalar.data.astype(interpreter._get_np_dtype(scalar.dtype)).reshape(
            -1, *[1] * len(block.shape)
        )
        return self.create_broadcast(TensorHandle(column, scalar.dtype), block.shape)

    def create_broadcast(self, value: Any, shape: Any) -> Any:
        shape = [*map(int, shape)]
        self.require_room(shape)
        return TensorHandle(np.broadcast_to(value.data, (len(value.data), *shape)), value.dtype.scalar)

    def create_unsplat(self, value: Any) -> Any:
        return self.create_reshape(value, (), False)

    def create_reshape(self, value: Any, shape: Any, can_reorder: bool) -> Any:
        return TensorHandle(value.data.reshape(len(value.data), *shape), value.dtype.scalar)

    def create_expand_dims(self, value: Any, axis: int) -> Any:
        return TensorHandle(np.expand_dims(value.data, axis + 1), value.dtype.scalar)

    def create_trans(self, value: Any, order: Any) -> Any:
        return TensorHandle(value.data.transpose(0, *(axis + 1 for axis in order)), value.dtype.scalar)

    def create_join(self, left: Any, right: Any) -> Any:
        return super().create_join(*_alike(left, right))

    def create_gather(self, source: Any, indices: Any, axis: int) -> Any:
        return super().create_gather(source, indices, axis + 1)

    def create_advance(self, block: Any, steps: Any) -> Any:
        offsets = [self.create_add(offset, step) for offset, step in zip(block.offsets, steps, strict=True)]
        return type(block)(block.base, block.shape, block.strides, offsets, block.block_shape, block.order)

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *hints: Any, **named: Any) -> Any:
        # A program that watches for another's store relies on the order in which they run.
        if polls(*hints, **named):
            raise Diverged
        operands = [*_alike(pointers, mask), None] if other is None else _alike(pointers, mask, other)
        return super().create_masked_load(*operands, *hints, **named)

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *hints: Any) -> None:
        pointers, value, mask = _alike(pointers, value, mask)
        self.undo_elements += pointers.data.size
        if self.undo_elements > _MOST_UNDO_ELEMENTS:
            programs = len(self.program_ids[0])
            raise Diverged(np.arange(programs) * 16 // programs)
        self.bounds.locate(pointers, mask.data.astype(bool), writes=True)
        before = interpreter._interpreter.load(pointers.data, mask.data, value.data, value.data.dtype)
        self.undo.append((pointers.data.copy(), before, mask.data))
        super().create_masked_store(pointers, value, mask, *hints)


def _descriptor_pointers(original: Any, descriptor: Any, offsets: Any) -> Any:
    if not is_on():
        return original(descriptor, offsets)
    if (offsets[-1].data * (descriptor.base.get_element_ty().primitive_bitwidth // 8) % 16).any():
        raise Diverged
    return _window(descriptor, offsets, range(len(offsets)))


def _block_pointers(original: Any, block: Any, checked_axes: Any) -> Any:
    return _window(block, block.offsets, checked_axes) if is_on() else original(block, checked_axes)


def _window(view: Any, offsets: Any, checked_axes: Any) -> tuple[Any, Any]:
    """The addresses of a block of a strided view, and which of them lie inside the view."""
    shape = [*map(int, view.block_shape)]
    interpreter_builder.require_room(shape)

    def column(scalar: Any) -> Any:
        return scalar.data.astype(np.int64).reshape(-1, *[1] * len(shape))

    width = view.base.get_element_ty().primitive_bitwidth // 8
    addresses, inside = column(view.base), np.True_
    for axis, steps in enumerate(np.indices(shape, sparse=True)):
        index = column(offsets[axis]) + steps
        addresses = addresses + index * column(view.strides[axis]) * width
        if axis in checked_axes:
            inside = inside & (index >= 0) & (index < column(view.shape[axis]))
    addresses, mask = np.broadcast_arrays(addresses.astype(np.uint64), inside)
    return TensorHandle(addresses, view.base.dtype.scalar), TensorHandle(mask, tl.int1)
