"""Correcting the interpreter's elementwise, cast, dot and atomic operations.

The interpreter stores bfloat16 and float8 as integers, and would do arithmetic on those bits. So on such
values an operation runs only if it just moves bits, or is corrected here. Any other, or new, one is declined.
"""

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from harness.patches.interpreter.floats import handle_of, is_raw_bits, values_of, widen
from harness.patches.patching import InterpreterLimit, add, release, replace, wrap

Operation = Callable[..., Any]

# fmt: off
_RIGHT_ON_BITS = frozenset({
    "load", "store", "masked_load", "masked_store", "tensor_pointer_load", "tensor_pointer_store",
    "descriptor_load", "descriptor_store", "descriptor_gather", "descriptor_scatter", "atomic_cas",
    "bitcast", "select", "reshape", "trans", "gather", "expand_dims", "broadcast", "cat", "join", "split",
    "splat", "unsplat", "fabs", "print",
})
_REPLACED_BELOW = frozenset({
    "si_to_fp", "ui_to_fp", "fp_to_si", "fp_to_ui", "fp_ext", "fp_trunc", "fp_to_fp", "dot", "atomic_rmw",
})
FLOAT_ARITHMETIC = frozenset({
    "fadd", "fsub", "fmul", "fdiv", "frem", "precise_divf", "fma", "minimumf", "minnumf", "maximumf",
    "maxnumf", "clampf", "cos", "sin", "exp", "exp2", "log", "log2", "floor", "ceil", "sqrt", "precise_sqrt",
    "rsqrt", "erf", "fneg", "approx_divf",
})
_CONSTEXPR_OPERATORS = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift",
    "lt", "le", "gt", "ge", "eq", "ne",
)
# fmt: on
_TF32_BITS = np.uint32(0xFFFFE000)


def install() -> None:
    builder = InterpreterBuilder
    add(builder, get_bf16=lambda _, value: handle_of(np.array([value], dtype=np.float32), tl.bfloat16))
    add(builder, __getattr__=_missing_operation)
    replace(
        builder,
        cast_impl=lambda _, source, dtype: handle_of(values_of(source), dtype.scalar),
        create_fp_to_fp=_cast_with_rounding,
        create_dot=_dot,
        # These two ignore a NaN operand on the GPU.
        create_minnumf=lambda self, left, right: self.binary_op(left, right, np.fmin),
        create_maxnumf=lambda self, left, right: self.binary_op(left, right, np.fmax),
        create_clampf=_clamp,
        create_fma=_fused_multiply_add,
        create_inline_asm=lambda *_: _decline("inline assembly"),
        create_extern_elementwise=lambda *_: _decline("a call to an external library"),
    )
    wrap(builder, create_atomic_rmw=_with_bfloat16_add, create_descriptor_load=_without_nan_padding)
    # Later releases turn block pointers into plain loads before they come here.
    if release("triton") < (3, 8):
        wrap(builder, create_tensor_pointer_load=_without_nan_padding)

    wrap(tl.constexpr, **{f"__{name}__": _unless_with_a_tensor for name in _CONSTEXPR_OPERATORS})

    for attribute in list(vars(builder)):
        name = attribute.removeprefix("create_")
        if name.startswith(("fcmp", "icmp")):
            wrap(builder, **{attribute: _comparison})
        elif name != attribute and name not in _RIGHT_ON_BITS | _REPLACED_BELOW:
            wrap(builder, **{attribute: functools.partial(_widened_or_declined, name)})


def _unless_with_a_tensor(operator: Operation, constant: Any, other: Any) -> Any:
    """The compiler lets the tensor do the operation. The interpreter would wrap the result as a constant."""
    return NotImplemented if isinstance(other, tl.tensor) else operator(constant, other)


def _decline(feature: str) -> NoReturn:
    raise InterpreterLimit(feature)


def _missing_operation(_: Any, name: str) -> NoReturn:
    if name.startswith(("create_", "get_", "new_")):
        _decline(f"the operation {name.removeprefix('create_')}")
    raise AttributeError(name)


def _is_raw(argument: Any) -> bool:
    return isinstance(argument, TensorHandle) and is_raw_bits(argument.dtype)


def _widened_or_declined(name: str, operation: Operation, builder: Any, *args: Any, **kwargs: Any) -> Any:
    raw = next(filter(_is_raw, args), None)
    if raw is None:
        return operation(builder, *args, **kwargs)
    if raw.dtype.scalar.is_fp8():
        _decline(f"{name} on float8")
    if name not in FLOAT_ARITHMETIC:
        _decline(f"{name} on bfloat16")
    result = operation(builder, *(widen(arg) if _is_raw(arg) else arg for arg in args), **kwargs)
    return handle_of(result.data, tl.bfloat16)


def _comparison(operation: Operation, builder: Any, left: Any, right: Any) -> Any:
    if _is_raw(left):
        left, right = widen(left), widen(right)
    # Triton gives the mask its operands' type, so later operations would mistake it for bfloat16 bits.
    return TensorHandle(operation(builder, left, right).data, tl.int1)


def _cast_with_rounding(_: Any, source: Any, dtype: Any, rounding: Any) -> Any:
    values, target = values_of(source), dtype.scalar
    nearest = handle_of(values, target)
    if rounding != ir.ROUNDING_MODE.RTZ:
        return nearest
    overshot = np.abs(values_of(nearest)) > np.abs(values)
    magnitude = nearest.data.view(f"uint{target.primitive_bitwidth}")
    return TensorHandle((magnitude - overshot).view(nearest.data.dtype), target)


def _clamp(_: Any, value: Any, low: Any, high: Any, propagate_nan: Any) -> Any:
    if propagate_nan == ir.PROPAGATE_NAN.NONE:
        return TensorHandle(np.fmin(np.fmax(value.data, low.data), high.data), value.dtype.scalar)
    return TensorHandle(np.clip(value.data, low.data, high.data), value.dtype.scalar)


def _fused_multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    return handle_of(left.data.astype(np.float64) * right.data + addend.data, addend.dtype.scalar)


def _dot(_: Any, left: Any, right: Any, total: Any, precision: Any, _imprecise_steps: Any) -> Any:
    operands = [values_of(left), values_of(right)]
    if left.dtype.scalar.is_fp32() and precision == ir.INPUT_PRECISION.TF32:
        # Tensor cores ignore the low 13 bits: keeping them would pass entries that a GPU refuses.
        operands = [(operand.view(np.uint32) & _TF32_BITS).view(np.float32) for operand in operands]
    addend = values_of(total)
    return handle_of(np.matmul(operands[0], operands[1], dtype=addend.dtype) + addend, total.dtype.scalar)


def _with_bfloat16_add(
    operation: Operation, builder: Any, kind: Any, pointers: Any, value: Any, mask: Any, *ordering: Any
) -> Any:
    if not _is_raw(value):
        return operation(builder, kind, pointers, value, mask, *ordering)
    if kind != ir.ATOMIC_OP.FADD or not value.dtype.scalar.is_bf16():
        _decline(f"atomic {kind.name.lower()} on {value.dtype.scalar}")
    previous = np.zeros(pointers.data.shape, dtype=np.uint16)
    addends = widen(value).data
    # One lane at a time, since lanes may share an address.
    for lane in map(tuple, np.argwhere(mask.data)):
        cell = ctypes.c_uint16.from_address(int(pointers.data[lane]))
        previous[lane] = cell.value
        held = widen(TensorHandle(np.array([cell.value], dtype=np.uint16), tl.bfloat16))
        cell.value = handle_of(held.data + addends[lane], tl.bfloat16).data.item()
    return TensorHandle(previous, tl.bfloat16)


def _without_nan_padding(load: Operation, builder: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
    if is_raw_bits(source.base.get_element_ty()):
        arguments = inspect.signature(load).bind(builder, source, *args, **kwargs).arguments
        if arguments.get("padding_option", getattr(source, "padding", None)) == ir.PADDING_OPTION.PAD_NAN:
            _decline(f"NaN padding of {source.base.get_element_ty()}")
    return load(builder, source, *args, **kwargs)
