import torch
from torch import Tensor


def reference(pool: Tensor, scales: Tensor | None, table: Tensor) -> Tensor:
    if table.dim() != 2:
        raise ValueError(f"The table must have two dimensions, not {table.dim()}.")
    if len(pool) == 0:
        raise ValueError("The pool has no pages.")
    pages = _pages(pool, table)
    # Little-endian memory already holds a word's bytes in the order of the features.
    quantised = pool[pages].view(torch.int8)
    values = quantised.float() if scales is None else quantised * scales[pages][..., None]
    return values.flatten(1, 2)


def bytes_moved(pool: Tensor, scales: Tensor | None, table: Tensor) -> int:
    page_bytes = pool[0].nbytes + (0 if scales is None else scales[0].nbytes)
    written = table.numel() * pool[0].nbytes * torch.float32.itemsize
    return len(_pages(pool, table).unique()) * page_bytes + table.nbytes + written


def _pages(pool: Tensor, table: Tensor) -> Tensor:
    return (table.long() & 0xFFFFFFFF).clamp(max=len(pool) - 1)
