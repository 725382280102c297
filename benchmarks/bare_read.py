"""A kernel that streams memory and keeps nothing: the least time in which any kernel can read it."""

import torch
import triton
import triton.language as tl

_BLOCK, _WARPS = 4096, 8


@triton.jit  # type: ignore[untyped-decorator]
def _read(words: tl.tensor, sink: tl.tensor, count: tl.tensor, block: tl.constexpr) -> None:
    index = tl.program_id(0) * block + tl.arange(0, block)
    largest = tl.max(tl.load(words + index, mask=index < count, other=0))
    # All but never true. It keeps the loads from being optimised away.
    tl.store(sink, largest, mask=largest == 1)


def read(words: torch.Tensor, sink: torch.Tensor) -> None:
    _read[(triton.cdiv(len(words), _BLOCK),)](words, sink, len(words), _BLOCK, num_warps=_WARPS)
