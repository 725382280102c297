"""Workloads: each binds a definition's axes, and says how its inputs are made and its answer is checked."""

import collections
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from harness.core.errors import ProblemError
from harness.core.options import ErrorBound
from harness.core.settings import read_text
from harness.formats.sol.definition import Definition, Size, sizes_of
from harness.formats.sol.json_files import checked, parsed, quoted

_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_NEEDED_KEYS = {"scalar": ("value",), "safetensors": ("path", "tensor_key")}


@dataclass(frozen=True)
class InputSpec:
    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: bool | int | float | None = None
    path: str | None = None
    tensor_key: str | None = None


@dataclass(frozen=True)
class ToleranceSpec:
    max_atol: ErrorBound = 1e-2
    max_rtol: ErrorBound = 1e-2
    required_matched_ratio: _Share | None = None
    required_match_ratio: _Share | None = None
    """Not in SOL-ExecBench's schema, but a third of its published workloads spell the key so."""
    max_error_cap: Annotated[float, msgspec.Meta(ge=0)] | None = None
    allow_negative_inf: bool = False


@dataclass(frozen=True)
class Workload:
    axes: dict[str, Size]
    inputs: dict[str, InputSpec]
    tolerance: ToleranceSpec = field(default_factory=ToleranceSpec)

    def input(self, name: str) -> InputSpec:
        return self.inputs.get(name, InputSpec())

    @property
    def scalars(self) -> dict[str, Any]:
        return {name: spec.value for name, spec in self.inputs.items() if spec.type == "scalar"}


def read_workloads(paths: Sequence[Path], definition: Definition, *, mixed: bool) -> list[Workload]:
    """The distinct workloads. With `mixed`, the files may also hold workloads of other definitions."""
    workloads: dict[Hashable, Workload] = {}
    for place, values in (line for path in paths for line in _lines(path, definition.name if mixed else "")):
        # FlashInfer-Bench wraps each workload in a trace object.
        if isinstance(values, dict) and "workload" in values:
            if mixed and values.get("definition") != definition.name:
                continue
            values = values["workload"]
        workload = checked(Workload, values, place)
        _require_complete(workload, definition, place)
        key = frozenset(workload.axes.items()), frozenset(workload.inputs.items()), workload.tolerance
        workloads.setdefault(key, workload)
    return list(workloads.values())


def shapes_of(workloads: Sequence[Workload]) -> list[dict[str, Any]]:
    """A unique shape for each workload: its axes, the scalars that vary and, if still needed, its number."""
    values = collections.defaultdict(set)
    for workload in workloads:
        for name, value in workload.scalars.items():
            if not isinstance(value, float) or math.isfinite(value):
                values[name].add(value)
    varying = {name: seen for name, seen in values.items() if len(seen) > 1}
    shapes = [
        workload.axes | {name: it for name, it in workload.scalars.items() if it in varying.get(name, ())}
        for workload in workloads
    ]
    counts = collections.Counter(frozenset(shape.items()) for shape in shapes)
    return [
        shape | {"workload": number} if counts[frozenset(shape.items())] > 1 else shape
        for number, shape in enumerate(shapes, start=1)
    ]


def _lines(path: Path, holding: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip() and (holding in line or not holding.isascii()):
            place = f"{path}, line {number}"
            yield place, parsed(line, place)


def _require_complete(workload: Workload, definition: Definition, place: str) -> None:
    try:
        sizes_of(definition.axes, workload.axes)
    except ProblemError as error:
        raise ProblemError(f"{place}: {error}") from None
    for name in definition.inputs:
        spec = workload.input(name)
        for key in _NEEDED_KEYS.get(spec.type, ()):
            if getattr(spec, key) is None:
                raise ProblemError(f'{place}: the {spec.type} input {quoted(name)} has no "{key}".')
        if spec.type == "custom" and not definition.custom_inputs_entrypoint:
            raise ProblemError(
                f'{place}: {quoted(name)} is custom, but the definition has no "custom_inputs_entrypoint".'
            )
