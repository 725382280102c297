"""CUDA's libdevice on NumPy. A function that is not listed here is declined."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime.interpreter import interpreter_semantic

from harness.patches.interpreter.floats import handle_of
from harness.patches.patching import InterpreterLimit, add, wrap

Function = Callable[..., Any]


def _special(name: str) -> Function:
    return lambda x: getattr(torch.special, name)(torch.from_numpy(x)).numpy()


def _round_half_away(x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


# fmt: off
_NAMED_AS_IN_NUMPY = (
    "abs", "floor", "ceil", "trunc", "rint", "sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10",
    "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot", "fmod", "copysign", "isnan", "isinf",
    "signbit",
)
_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _NAMED_AS_IN_NUMPY},
    **{name: _special(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{f"fast_{name}f": getattr(np, name) for name in ("sin", "cos", "tan", "tanh", "exp", "log", "log2")},
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "add_rn": np.add, "sub_rn": np.subtract, "mul_rn": np.multiply, "div_rn": np.divide,
    "rcp_rn": np.reciprocal, "sqrt_rn": np.sqrt, "fast_dividef": np.divide, "fast_log10f": np.log10,
    "pow": np.power, "fast_powf": np.power, "nearbyint": np.rint, "llrint": np.rint,
    "round": _round_half_away, "llround": _round_half_away, "finitef": np.isfinite, "isfinited": np.isfinite,
    "lgamma": _special("gammaln"), "normcdf": _special("ndtr"), "normcdfinv": _special("ndtri"),
    "rsqrt": lambda x: 1 / np.sqrt(x), "rsqrt_rn": lambda x: 1 / np.sqrt(x),
    "exp10": lambda x: 10.0**x, "fast_exp10f": lambda x: 10.0**x,
    "sinpi": lambda x: np.sin(math.pi * x), "cospi": lambda x: np.cos(math.pi * x),
    "fma": lambda x, y, z: x * y + z, "fma_rn": lambda x, y, z: x * y + z,
    "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
}
_RESULT_TYPES = {
    "isnan": tl.int1, "isinf": tl.int1, "finitef": tl.int1, "isfinited": tl.int1, "signbit": tl.int32,
    "llrint": tl.int64, "llround": tl.int64,
}
# fmt: on


def install() -> None:
    functions = inspect.getmembers(cuda_libdevice, inspect.isfunction)
    for name in (name for name, _ in functions if not name.startswith("_")):
        wrap(cuda_libdevice, **{name: functools.partial(_compiled_or_interpreted, name)})
        add(libdevice, **{name: getattr(cuda_libdevice, name)})


def _compiled_or_interpreted(
    name: str, compiled: Function, *args: Any, _semantic: Any = None, **named: Any
) -> Any:
    """The compiler's front end sees each kernel too, and only it passes `_semantic`."""
    if _semantic is None:
        return _call(name, *args, *named.values())
    return compiled(*args, _semantic=_semantic, **named)


def _call(name: str, *args: Any) -> Any:
    if name not in _FUNCTIONS:
        raise InterpreterLimit(f"libdevice.{name}")
    tensors = [interpreter_semantic.to_tensor(arg) for arg in args]
    dtype = tensors[0].dtype
    if name == "abs" and dtype in (tl.int32, tl.int64):
        return tl.abs(tensors[0])
    operands = tensors[:1] if name == "pow" and tensors[-1].dtype == tl.int32 else tensors
    if dtype not in (tl.float32, tl.float64) or any(tensor.dtype != dtype for tensor in operands):
        given = ", ".join(str(tensor.dtype) for tensor in tensors)
        raise TypeError(f"libdevice.{name} takes all float32 or all float64 arguments, not ({given})")
    for other in tensors[1:]:
        tensors[0], _ = interpreter_semantic.broadcast_impl_value(tensors[0], other)
    tensors = [interpreter_semantic.broadcast_impl_value(tensors[0], other)[1] for other in tensors]
    values = _FUNCTIONS[name](*(tensor.handle.data.astype(np.float64) for tensor in tensors))
    result = _RESULT_TYPES.get(name, dtype)
    result_type = tensors[0].type.with_element_ty(result) if tensors[0].type.is_block() else result
    return tl.tensor(handle_of(values, result), result_type)
