"""A definition: the axes, the inputs and outputs, and the reference's source."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from harness.core.errors import ProblemError
from harness.core.settings import read_text
from harness.formats import needs
from harness.formats.sol.json_files import checked, parsed, quoted

_LARGEST = 2**63 - 1
Size = Annotated[int, msgspec.Meta(ge=0, le=_LARGEST)]
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    # A huge integer power could take hours to compute, whereas a float power overflows at once.
    ast.Pow: lambda base, power: base ** (power if abs(power) < 64 else float(power)),
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
REFERENCE_FUNCTION = "run"
_UNSORTED = "Save the file without sorting its keys."
DType = Literal[
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float4_e2m1",
    "float4_e2m1fn_x2",
    "int64",
    "int32",
    "int16",
    "int8",
    "bool",
]


@dataclass(frozen=True)
class Axis:
    type: Literal["const", "var", "expr"] | None = None
    value: Size | None = None
    expression: str | None = None
    description: str | None = None

    @property
    def kind(self) -> str:
        return self.type or ("const" if self.value is not None else "expr" if self.expression else "var")


def sizes_of(axes: Mapping[str, Axis], bound: Mapping[str, int]) -> dict[str, int]:
    """Each axis's size. A workload may also override a constant, or set a name only a generator reads."""
    sizes = {
        name: axis.value for name, axis in axes.items() if axis.kind == "const" and axis.value is not None
    }
    sizes |= bound
    for name, axis in axes.items():
        if axis.kind != "expr" and name not in sizes:
            remedy = (
                'Give its size under "axes"' if axis.kind == "var" else 'Give it a "value" in the definition'
            )
            raise ProblemError(f"The axis {quoted(name)} is unbound. {remedy}.")
    for name, axis in axes.items():
        if axis.kind == "expr":
            sizes[name] = _size_of(name, axis.expression or "", sizes)
    return sizes


def _size_of(name: str, expression: str, sizes: Mapping[str, int]) -> int:
    try:
        size = _value_of(ast.parse(expression.strip(), mode="eval").body, sizes)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise ProblemError(
            f"The axis {quoted(name)} is {quoted(expression)}, which has no value: {reason}."
        ) from None
    if size < 0 or size != int(size):
        raise ProblemError(f"The axis {quoted(name)} is {quoted(expression)}, and {size} is not a size.")
    return int(size)


def _value_of(node: ast.expr, sizes: Mapping[str, int]) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            value: Any = number
        case ast.Name(id=name) if name in sizes:
            value = sizes[name]
        case ast.Name(id=name):
            raise ValueError(f"the axis {quoted(name)} is unbound")
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value_of(left, sizes), _value_of(right, sizes))
        case ast.UnaryOp(unary, operand) if type(unary) in _OPERATORS:
            value = _OPERATORS[type(unary)](_value_of(operand, sizes))
        case _:
            raise ValueError("it may hold only numbers, axes and + - * / // % **")
    if isinstance(value, complex) or not abs(value) <= _LARGEST:
        raise ValueError("it is out of range")
    real: float = value
    return real


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[str, ...] | None
    """Axis names or literal sizes. None means a Python number instead of a tensor."""
    dtype: DType
    description: str | None = None

    @property
    def torch_dtype(self) -> str:
        return "float4_e2m1fn_x2" if self.dtype == "float4_e2m1" else self.dtype

    def shape_in(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(int(axis) if _is_size(axis) else sizes[axis] for axis in self.shape or ())


@dataclass(frozen=True)
class Definition:
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=150)]
    axes: dict[str, Axis]
    inputs: dict[str, TensorSpec]
    outputs: Annotated[dict[str, TensorSpec], msgspec.Meta(min_length=1)]
    reference: str
    op_type: str | None = None
    description: str | None = None
    custom_inputs_entrypoint: str | None = None
    constraints: list[str] = field(default_factory=list)


def read_definition(path: Path) -> tuple[Definition, ast.Module]:
    """The definition, and the syntax tree of its reference."""
    definition = checked(Definition, parsed(read_text(path), str(path)), str(path))
    for name, tensor in (definition.inputs | definition.outputs).items():
        for axis in tensor.shape or ():
            if axis not in definition.axes and not _is_size(axis):
                raise ProblemError(
                    f"{path}: the shape of {quoted(name)} has the unbound axis {quoted(axis)}. "
                    'Add it to "axes".'
                )
    for name in definition.inputs.keys() & definition.outputs.keys():
        raise ProblemError(f"{path}: {quoted(name)} is both an input and an output. Rename one.")
    tree = needs.parse(f"The reference in {path}", definition.reference)
    for function in filter(None, (REFERENCE_FUNCTION, definition.custom_inputs_entrypoint)):
        if function not in needs.bound_names(tree):
            raise ProblemError(f"{path}: the reference must define the function {quoted(function)}.")
    return definition, tree


def check_order(path: Path, definition: Definition, tree: ast.Module, *, same_names: bool) -> None:
    """Inputs and outputs go by position, so a tool that sorts the file's keys would swap them.

    With `same_names`, run() must call its parameters what the definition calls its inputs.
    """
    runs = [it for it in tree.body if isinstance(it, ast.FunctionDef) and it.name == REFERENCE_FUNCTION]
    if not runs:
        return
    run, inputs, outputs = runs[-1], list(definition.inputs), list(definition.outputs)
    taken = [argument.arg for argument in (*run.args.posonlyargs, *run.args.args)]
    is_misplaced = any(name != given and name in inputs for name, given in zip(taken, inputs, strict=False))
    if is_misplaced or (same_names and taken != inputs):
        raise ProblemError(
            f'{path}: "inputs" lists {_listed(inputs)}, but {REFERENCE_FUNCTION}() takes {_listed(taken)}. '
            f"Give them the same names in the same order. {_UNSORTED}"
        )
    match run.body[-1]:
        case ast.Return(ast.Tuple(items) | ast.List(items)):
            returned = [item.id if isinstance(item, ast.Name) else "" for item in items]
            if returned != outputs and sorted(returned) == outputs:
                raise ProblemError(
                    f'{path}: "outputs" lists {_listed(outputs)}, but {REFERENCE_FUNCTION}() returns '
                    f"{_listed(returned)}. Put them in the same order. {_UNSORTED}"
                )


def _listed(names: list[str]) -> str:
    return ", ".join(map(quoted, names)) or "nothing"


def _is_size(axis: str) -> bool:
    return axis.isascii() and axis.isdigit() and len(axis) < 19
