"""Checking every address that a kernel uses, where the interpreter would corrupt the heap or crash."""

import gc
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from harness.worker.places import running_place

# A GPU maps memory in pages of this size, so a load that strays less far usually does no harm there.
_PAGE_BYTES = 2 << 20


class OutOfBounds(BaseException):
    """Not an `Exception`: on a GPU, no fallback of the entry's could catch this either."""


@dataclass
class Region:
    """The storage behind a tensor."""

    start: int
    end: int
    pointer: int
    """Where the tensor's first element lies."""
    name: str = "a tensor"

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Region":
        storage = tensor.untyped_storage()
        return cls(storage.data_ptr(), storage.data_ptr() + storage.nbytes(), tensor.data_ptr())

    def distance(self, address: int) -> int:
        return max(self.start - address, address - self.end, 0)


class Bounds:
    """The memory that one launch may use. A pointer's type carries the `region` that it was derived from."""

    def __init__(self, kernel: str, warn: Callable[[str, str], None]) -> None:
        self._kernel, self._warn = kernel, warn
        self._arguments: list[Region] = []
        self._live: list[Region] | None = None
        self._warned = False

    def add(self, tensor: torch.Tensor, pointer: Any) -> None:
        pointer.dtype.region = Region.of(tensor)
        self._arguments.append(pointer.dtype.region)

    def check_store(self, pointers: Any, mask: NDArray[np.bool_]) -> None:
        if (stray := self._stray(pointers, mask)) is not None:
            raise OutOfBounds(self._describe("stores to", pointers, stray)[0])

    def check_load(self, pointers: Any, mask: NDArray[np.bool_]) -> NDArray[np.bool_] | None:
        """The lanes that read just outside a tensor, if any. Right kernels often read and discard those."""
        if (stray := self._stray(pointers, mask)) is None:
            return None
        text, distance = self._describe("loads", pointers, stray)
        if distance > _PAGE_BYTES:
            raise OutOfBounds(text)
        if not self._warned:
            self._warned = True
            self._warn("out-of-bounds-load", f"{text}. Here that reads NaN or -1, and on a GPU it may crash.")
        return stray

    def _stray(self, pointers: Any, mask: NDArray[np.bool_]) -> NDArray[np.bool_] | None:
        width = _width_bytes(pointers)
        outside = mask
        own = getattr(pointers.dtype, "region", None)
        # `tl.where` may pick between two arguments, so the others count too.
        regions = [own, *self._arguments] if own else itertools.chain(self._arguments, self._live_regions())
        for region in regions:
            if (last := region.end - region.start - width) >= 0:
                # Unsigned, so an address below the start wraps round to a large offset.
                outside = outside & (pointers.data - np.uint64(region.start) > last)
                if not outside.any():
                    return None
        return outside if outside.any() else None

    def _live_regions(self) -> Iterator[Region]:
        """A kernel may be given a table of addresses, as a grouped product is, in place of the tensors."""
        if self._live is None:
            tensors = (it for it in gc.get_objects() if type(it) in (torch.Tensor, torch.nn.Parameter))
            self._live = [Region.of(it) for it in tensors if it.is_cpu and it.layout == torch.strided]
        yield from self._live

    def _describe(self, verb: str, pointers: Any, stray: NDArray[np.bool_]) -> tuple[str, int]:
        """The words for the first stray lane, and how far the farthest one strays."""
        width, addresses = (
            _width_bytes(pointers),
            np.broadcast_to(pointers.data, stray.shape)[stray].astype(np.int64),
        )
        first = int(addresses[0])
        region = getattr(pointers.dtype, "region", None)
        region = region or min(self._arguments, key=lambda it: it.distance(first), default=Region(0, 0, 0))
        place = f"{running}: " if (running := running_place()) else ""
        text = (
            f"{place}{self._kernel} {verb} element {(first - region.pointer) // width:,} of {region.name}, "
            f"which has {(region.end - region.pointer) // width:,}"
        )
        return text, max(region.distance(int(addresses.min())), region.distance(int(addresses.max())))


def _width_bytes(pointers: Any) -> int:
    return max(int(pointers.get_element_ty().primitive_bitwidth) // 8, 1)
