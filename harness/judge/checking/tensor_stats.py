"""Statistics of tensors, taken in chunks so that the temporaries stay small however large an output is.

Each waits for the GPU only once, because on a shared GPU every wait lasts for the other jobs' time slices.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from harness.runtime.torch_internals import tree_leaves, tree_map

_CHUNK_ELEMENTS = {"cuda": 1 << 25, "cpu": 1 << 17}


def tensor_leaves(tree: Any) -> list[torch.Tensor]:
    """The tensors in nested tuples, lists and dicts, in the order in which `tree_map` visits them."""
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    return tree_map(lambda leaf: change(leaf) if isinstance(leaf, torch.Tensor) else leaf, tree)


def inexact_leaves(tree: Any) -> list[torch.Tensor]:
    return list(filter(is_inexact, tensor_leaves(tree)))


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """Converts dtypes of fewer than 32 bits to float32."""
    return tensor if tensor.is_complex() or tensor.dtype.itemsize >= 4 else tensor.float()


def chunks_of(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tuple(tensor.reshape(-1).split(_CHUNK_ELEMENTS[tensor.device.type]))


def paired_chunks(first: torch.Tensor, second: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    return zip(chunks_of(first), chunks_of(second), strict=True)


def rms(tensor: torch.Tensor) -> float:
    """The root mean square. NaN and infinity count as zero."""
    norms = (torch.linalg.vector_norm(widened(part).nan_to_num(0, 0, 0)) for part in chunks_of(tensor))
    return math.hypot(*numbers(norms)) / math.sqrt(max(tensor.numel(), 1))


def peak(tensor: torch.Tensor) -> float:
    """The largest finite magnitude."""
    return _largest_finite(map(widened, chunks_of(tensor)))


def largest_difference(first: torch.Tensor, second: torch.Tensor) -> float:
    return _largest_finite(widened(a) - widened(b) for a, b in paired_chunks(first, second))


def _largest_finite(chunks: Iterator[torch.Tensor]) -> float:
    return max(numbers(part.abs().nan_to_num_(0, 0).max() for part in chunks if part.numel()), default=0.0)


def count_not_finite(tensor: torch.Tensor) -> int:
    return count_marked(~widened(part).isfinite() for part in chunks_of(tensor))


def count_marked(masks: Iterable[torch.Tensor]) -> int:
    return sum(numbers(mask.count_nonzero() for mask in masks))


def numbers(scalars: Iterable[torch.Tensor]) -> list[Any]:
    listed = list(scalars)
    return torch.stack(listed).tolist() if len(listed) > 1 else [it.item() for it in listed]
