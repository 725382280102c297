"""What was seen of one kind of call: its code, its shapes and strides, and the statistics of its inputs."""

import ast
import collections
import linecache
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from harness.models.origin import Input, Origin

Geometry = tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]
"""The shape and the strides of each tensor of one call."""
# A constant input, such as a new norm's weights, is drawn with this spread, or an entry could ignore it.
_LEAST_SPREAD = 0.1


class _Moments(NamedTuple):
    mean: float
    variance: float
    low: float
    high: float


class Candidate:
    def __init__(self, origin: Origin, source: str, device: torch.device) -> None:
        self.origin, self.device = origin, device
        self.tensors = [it for it in origin.inputs if it.dtype]
        self.calls: collections.Counter[Geometry] = collections.Counter()
        self.graded: set[str] = set()
        """The inputs whose gradients a backward pass needed."""
        self._moments: dict[str, list[_Moments]] = {it.name: [] for it in self.tensors}
        state = "".join(f"\n        {it.state!r}: {it.name}," for it in origin.inputs if it.state)
        call = f"TARGET({origin.call})"
        if state:
            call = f"torch.func.functional_call(TARGET, {{{state}\n    }}, {_as_tuple_and_dict(origin.call)})"
        names = ", ".join(it.name for it in origin.inputs)
        self.reference_source = f"{source}\n\ndef reference({names}):\n    return {call}\n"
        self.reference = run_source(self.reference_source)["reference"]

    def measure(self, tensors: Sequence[torch.Tensor]) -> None:
        for it, tensor in zip(self.tensors, tensors, strict=True):
            if tensor.numel():
                values = tensor.detach().to(torch.float32 if tensor.is_floating_point() else torch.float64)
                figures = values.mean(), values.var(correction=0), *values.aminmax()
                self._moments[it.name].append(_Moments(*torch.stack(figures).tolist()))

    def distribution(self, tensor: Input) -> tuple[str, tuple[float, ...]] | None:
        """A tensor's method and its arguments. None if values are infinite or nearly so, as in a mask."""
        seen = self._moments[tensor.name] or [_Moments(0, 1, 0, 1)]
        if not all(math.isfinite(figure) for it in seen for figure in it):
            return None
        mean, low = statistics.fmean(it.mean for it in seen), min(it.low for it in seen)
        spread = math.sqrt(statistics.fmean(it.variance + (it.mean - mean) ** 2 for it in seen))
        if tensor.dtype == "bool":
            return "bernoulli_", _rounded(min(max(mean, 0.1), 0.9))
        if "int" in str(tensor.dtype):
            return "random_", (int(low), int(max(it.high for it in seen)) + 1)
        spread = max(spread, _LEAST_SPREAD * abs(mean)) or _LEAST_SPREAD
        if low < 0 or not mean:
            return "normal_", _rounded(mean, spread)
        # Values that were never negative stay so, since the code may take their root or logarithm.
        half_width = min(mean, math.sqrt(3) * spread)
        return "uniform_", _rounded(mean - half_width, mean + half_width)


def geometry_of(tensors: Sequence[torch.Tensor]) -> Geometry:
    return tuple((tuple(it.shape), it.stride()) for it in tensors)


def run_source(source: str) -> dict[str, Any]:
    # Triton reads a kernel's text back through linecache, as tracebacks do.
    file, scope = f"<captured {hash(source):x}>", {"__name__": __name__}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope)
    return scope


def split_call(call: str) -> tuple[list[str], dict[str | None, str]]:
    """The positional and the keyword arguments in `Origin.call`."""
    node: Any = ast.parse(f"f({call})", mode="eval").body
    return [ast.unparse(it) for it in node.args], {it.arg: ast.unparse(it.value) for it in node.keywords}


def _as_tuple_and_dict(call: str) -> str:
    args, kwargs = split_call(call)
    pairs = ", ".join(f"{key!r}: {value}" for key, value in kwargs.items())
    return f"({', '.join(args)}{',' * (len(args) == 1)}), {{{pairs}}}"


def _rounded(*numbers: float) -> tuple[float, ...]:
    return tuple(float(f"{it:.2g}") for it in numbers)
