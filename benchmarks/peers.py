"""What each problem's entries are set beside. Laying out weights and compiling are done beforehand."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from harness.formats.binding import Binding

Calls = tuple[Callable[[], Any], ...]


@dataclass(frozen=True)
class Peer:
    name: str
    prepare: Callable[[Binding, Any], Calls]
    """Ways to do the peer's work on these inputs. The fastest counts."""
    solves_problem: bool = True
    as_speedup: bool = False
    imports: tuple[str, ...] = ()

    def load_libraries(self) -> None:
        for name in self.imports:
            importlib.import_module(name)


def _copy_of_x(binding: Binding, data: Any) -> Calls:
    source, target = data[0], torch.empty_like(data[0])
    return lambda: target.copy_(source), lambda: torch.mul(source, 1.0, out=target)


def _cudnn_channels_last(binding: Binding, data: Any) -> Calls:
    x, weight, bias, (padding, _), dilation, stride = data
    image = x[:, None].permute(0, 3, 1, 2)
    filters = weight[None].permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return (lambda: F.conv2d(image, filters, bias, (1, stride), (0, padding), (1, dilation))[:, :, 0].mT,)


def _reference(binding: Binding, data: Any) -> Calls:
    return (lambda: binding.reference(data),)


def _as_many_values(data: Any) -> torch.Tensor:
    pool, _, lens, start = data
    values: torch.Tensor = pool.flatten()[: int((lens - start).sum()) * pool.size(2)]
    return values


def _contiguous_sum(binding: Binding, data: Any) -> Calls:
    values = _as_many_values(data)
    return (lambda: torch.sum(values),)


def _bare_read(binding: Binding, data: Any) -> Calls:
    read = importlib.import_module("benchmarks.bare_read").read
    words = _as_many_values(data).view(torch.int32)
    sink = words.new_empty(1)
    return (lambda: read(words, sink),)


def _compiled_reference(binding: Binding, data: Any) -> Calls:
    compiled = torch.compile(importlib.import_module("reference").reference, dynamic=False)
    return (lambda: compiled(*data),)


_COPY = Peer("copy of x", _copy_of_x, solves_problem=False)
_COMPILED = Peer(
    "torch.compile", _compiled_reference, as_speedup=True, imports=("torch._inductor.compile_fx",)
)
PEERS = {
    "causal_conv1d": (_COPY,),
    "dilated_conv1d": (Peer("cuDNN channels-last", _cudnn_channels_last, as_speedup=True),),
    "masked_row_broadcast": (_COPY, Peer("torch.where", _reference)),
    "paged_kv_sum": (
        Peer("bare read", _bare_read, solves_problem=False, imports=("benchmarks.bare_read",)),
        Peer("torch.sum", _contiguous_sum, solves_problem=False),
        _COMPILED,
    ),
    "paged_kv_dequant": (_COMPILED,),
}
