"""Giving new memory to an output that the entry keeps, and so overwrites on each call.

Every answer of a sustained run must outlast the run. Copying each away could take as long as the kernel.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from harness.runtime.tensor_trees import checksum, is_dense, tensors_in
from harness.runtime.torch_internals import base_of


def movable_buffers(output: Any, call_again: Callable[[], Any], visible: range) -> list[torch.Tensor]:
    """The entry's own tensors behind `output`, if it gives the same answer once they lie in other memory.

    One that has noted their addresses, as a CUDA graph does, will not. Outputs in `visible` need no move.
    """
    tensors = [it for it in tensors_in(output) if is_dense(it) and it.data_ptr() not in visible]
    buffers = list(map(base_of, tensors))
    if not buffers or any(it.nbytes != it.untyped_storage().nbytes() for it in (*tensors, *buffers)):
        return []
    right = list(map(checksum, tensors_in(output)))
    homes = [(it.data, it.clone()) for it in buffers]
    with moving(buffers, calls=1) as move:
        for home, _ in homes:
            home.zero_()
        move()
        again = tensors_in(call_again())
        is_followed = {it.data_ptr() for it in buffers} <= {it.data_ptr() for it in again}
        is_same = list(map(checksum, again)) == right
    for home, saved in homes:
        home.copy_(saved)
    return buffers if is_followed and is_same else []


@contextlib.contextmanager
def moving(buffers: Sequence[torch.Tensor], calls: int) -> Iterator[Callable[[], None]]:
    """Yields a function that points the buffers at new zeros. Calling it launches no kernel."""
    homes = [it.data for it in buffers]
    places = [list(map(torch.zeros_like, buffers)) for _ in range(calls)]
    unused = iter(places)

    def point_at(memories: Sequence[torch.Tensor]) -> None:
        for buffer, memory in zip(buffers, memories, strict=True):
            buffer.data = memory

    try:
        yield lambda: point_at(next(unused))
    finally:
        point_at(homes)
