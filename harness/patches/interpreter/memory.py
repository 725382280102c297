"""The interpreter's loads, stores and atomics, each checked against the launch's bounds and for races."""

from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, interpreter_builder

from harness.patches.interpreter import progress
from harness.patches.interpreter.bounds import Lanes
from harness.patches.interpreter.lockstep import polls
from harness.patches.patching import InterpreterLimit, release, replaced, wrap

_ACQUIRING = (ir.MEM_SEMANTIC.ACQUIRE, ir.MEM_SEMANTIC.ACQUIRE_RELEASE)
_RELEASING = (ir.MEM_SEMANTIC.RELEASE, ir.MEM_SEMANTIC.ACQUIRE_RELEASE)
_MOST_REPEATS = 1000


def install() -> None:
    """Whoever launches a kernel must first give the builder its `bounds`, and its `races` or None."""
    builder = InterpreterBuilder
    wrap(builder, create_masked_load=_checked_load, create_masked_store=_checked_store)
    wrap(builder, create_atomic_rmw=_checked_update, create_atomic_cas=_checked_swap)
    for name in ("create_bitcast", "create_select", "create_join", "create_cat"):
        wrap(builder, **{name: _following_regions})
    if release("triton") >= (3, 9):
        wrap(builder, create_atomic_load=_checked_atomic_load, create_atomic_store=_checked_atomic_store)


class _Waiting:
    """Declines a kernel in which a program waits for a later one, which cannot start here until it ends.

    A program is taken to wait if it keeps reading the same values, and touches no other memory.
    """

    seen: tuple[Any, ...] = ()
    repeats = 0

    def note_poll(self, pointers: Any, result: Any) -> None:
        """For an atomic operation or a volatile load."""
        program = interpreter_builder.grid_idx
        seen = (program, pointers.data.tobytes(), result.data.tobytes())
        self.seen, self.repeats = seen, self.repeats + 1 if seen == self.seen else 0
        is_last = program == tuple(size - 1 for size in interpreter_builder.grid_dim)
        if self.repeats > _MOST_REPEATS and not is_last:
            raise InterpreterLimit("a program that waits for a later one")


_waiting = _Waiting()


def _checked_load(load: Any, builder: Any, pointers: Any, mask: Any, *rest: Any, **named: Any) -> Any:
    progress.note_work()
    found, padding = builder.bounds.locate(pointers, _lanes(mask), writes=False)
    if padding is not None:
        mask = TensorHandle(_lanes(mask) & ~padding, tl.int1)
    loaded, races = load(builder, pointers, mask, *rest, **named), builder.races
    if polls(*rest[1:], **named):
        _waiting.note_poll(pointers, loaded)
        if races:
            races.poll()
    else:
        _waiting.seen = ()
    for lanes in (padding, *(races.load(region, pointers, lanes) for region, lanes in found if races)):
        if lanes is not None:
            # All ones is a NaN in every float type.
            loaded.data.view(f"int{8 * loaded.data.itemsize}")[lanes] = -1
    return loaded


def _checked_store(store: Any, builder: Any, pointers: Any, value: Any, mask: Any, *hints: Any) -> Any:
    progress.note_work()
    _waiting.seen = ()
    found, _ = builder.bounds.locate(pointers, _lanes(mask), writes=True)
    for region, lanes in found if builder.races else ():
        builder.races.store(region, pointers, lanes, value.data)
    # Triton refuses a read-only array of addresses, which a broadcast one is.
    return store(builder, pointers.clone(), value, mask, *hints)


def _checked_update(
    update: Any, builder: Any, kind: Any, pointers: Any, value: Any, mask: Any, sem: Any, scope: Any
) -> Any:
    # Adding zero is the usual way to read atomically.
    changes = value.data != 0 if kind in (ir.ATOMIC_OP.ADD, ir.ATOMIC_OP.FADD) else np.True_
    _check_atomic(builder, pointers, _lanes(mask), changes, sem)
    result = update(builder, kind, pointers, value, mask, sem, scope)
    _waiting.note_poll(pointers, result)
    # Triton builds a float's atomic maximum from two on integers, and reads their results even if the kernel
    # does not.
    region = getattr(pointers.dtype, "region", None)
    return result if region and region.is_float and value.dtype.scalar.is_int() else _noting_use(result)


def _checked_swap(swap: Any, builder: Any, pointers: Any, old: Any, new: Any, sem: Any, scope: Any) -> Any:
    _check_atomic(builder, pointers, np.ones(pointers.data.shape, dtype=bool), np.True_, sem)
    result = swap(builder, pointers, old, new, sem, scope)
    _waiting.note_poll(pointers, result)
    return _noting_use(result)


def _checked_atomic_load(load: Any, builder: Any, pointers: Any, mask: Any, sem: Any, scope: Any) -> Any:
    _check_atomic(builder, pointers, _lanes(mask), np.False_, sem)
    # The interpreter makes a plain load of this, and a plain store of the next, which would seem to race.
    with replaced(builder, races=None):
        return _noting_use(load(builder, pointers, mask, sem, scope))


def _checked_atomic_store(
    store: Any, builder: Any, pointers: Any, value: Any, mask: Any, sem: Any, scope: Any
) -> None:
    _check_atomic(builder, pointers, _lanes(mask), np.True_, sem)
    with replaced(builder, races=None):
        store(builder, pointers, value, mask, sem, scope)


def _following_regions(operation: Any, builder: Any, *operands: Any) -> Any:
    """A pointer keeps its region through a cast, and loses it where pointers to two tensors are mixed."""
    result = operation(builder, *operands)
    if result.dtype.is_ptr():
        sources = [it.dtype for it in operands if isinstance(it, TensorHandle) and it.dtype.is_ptr()]
        regions = [getattr(dtype, "region", None) for dtype in sources]
        result.dtype = tl.pointer_type(result.dtype.element_ty, result.dtype.address_space)
        if regions and all(region is regions[0] for region in regions):
            result.dtype.region = regions[0]
    return result


def _check_atomic(builder: Any, pointers: Any, mask: Lanes, changes: Any, sem: Any) -> None:
    found, _ = builder.bounds.locate(pointers, mask, writes=True)
    if races := builder.races:
        for region, lanes in found:
            races.update(region, pointers, lanes, changes)
        if sem in _ACQUIRING:
            races.acquire()
        if sem in _RELEASING:
            races.release()


class _AtomicResult(TensorHandle):  # type: ignore[misc]
    """Tells the race check when the kernel reads what an atomic operation returned."""

    @property
    def data(self) -> Any:
        if interpreter_builder.races:
            interpreter_builder.races.use_atomic_result()
        return vars(self)["data"]


def _noting_use(result: Any) -> Any:
    result.__class__ = _AtomicResult
    return result


def _lanes(mask: Any) -> Lanes:
    """Triton passes a handle, or for a descriptor a bare array."""
    return np.asarray(mask.data, dtype=bool)
