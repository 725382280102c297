import torch
import torch.nn.functional as F
from torch import Tensor


def reference(pool: Tensor, table: Tensor, lens: Tensor, start: int) -> Tensor:
    if table.dim() != 2:
        raise ValueError(f"The table must have two dimensions, not {table.dim()}.")
    if len(pool) == 0:
        raise ValueError("The pool has no pages.")
    pages = (table[: len(lens)].long() & 0xFFFFFFFF).clamp(max=len(pool) - 1)
    values = pool[pages].flatten(1, 2)
    summed = _summed_positions(pool, table, lens, start)
    sums = torch.where(summed[..., None], values, 0).sum(
        1, dtype=torch.promote_types(pool.dtype, torch.float32)
    )
    missing_rows = len(lens) - len(sums)
    return F.pad(sums, (0, 0, 0, missing_rows)) if missing_rows else sums


def bytes_read(pool: Tensor, table: Tensor, lens: Tensor, start: int) -> int:
    _, page_len, features = pool.shape
    summed = _summed_positions(pool, table, lens, start)
    table_entries = int(summed.unflatten(1, (table.shape[1], page_len)).any(2).sum())
    return int(summed.sum()) * features * pool.itemsize + table_entries * table.itemsize + lens.nbytes


def bytes_written(pool: Tensor, table: Tensor, lens: Tensor, start: int) -> int:
    return len(lens) * pool.shape[2] * torch.float32.itemsize


def _summed_positions(pool: Tensor, table: Tensor, lens: Tensor, start: int) -> Tensor:
    positions = torch.arange(table.shape[1] * pool.shape[1], device=pool.device)
    return (positions >= start) & (positions < lens[: len(table), None])
