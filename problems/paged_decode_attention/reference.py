import torch
import torch.nn.functional as F
from torch import Tensor


def reference(q: Tensor, k_pool: Tensor, v_pool: Tensor, table: Tensor, lens: Tensor) -> Tensor:
    # A score in the hundreds would be off by one in bfloat16.
    wide = torch.promote_types(q.dtype, torch.float32)
    keys, values = (pool[table].flatten(1, 2).to(wide) for pool in (k_pool, v_pool))
    groups = q.to(wide).unflatten(1, (keys.size(2), -1))
    scores = torch.einsum("bghd,bsgd->bghs", groups, keys) / q.size(2) ** 0.5

    is_cached = torch.arange(keys.size(1), device=q.device) < lens[:, None]
    weights = scores.where(is_cached[:, None, None], -torch.inf).softmax(-1)
    out = torch.einsum("bghs,bsgd->bghd", weights, values.where(is_cached[:, :, None, None], 0))
    return out.flatten(1, 2).where(lens[:, None, None] > 0, 0).to(q.dtype)


def baseline(q: Tensor, k_pool: Tensor, v_pool: Tensor, table: Tensor, lens: Tensor) -> Tensor:
    """torch's fused attention cannot follow a table, so the pages are gathered first."""
    is_cached = torch.arange(table.size(1) * k_pool.size(1), device=q.device) < lens[:, None]
    keys, values = (
        pool[table].flatten(1, 2).masked_fill_(~is_cached[:, :, None, None], 0).transpose(1, 2)
        for pool in (k_pool, v_pool)
    )
    groups = q.unflatten(1, (k_pool.size(2), -1))
    out = F.scaled_dot_product_attention(groups, keys, values, is_cached[:, None, None])
    return out.flatten(1, 2).where(lens[:, None, None] > 0, 0)


def bytes_read(q: Tensor, k_pool: Tensor, v_pool: Tensor, table: Tensor, lens: Tensor) -> int:
    page_len = k_pool.size(1)
    table_entries = int(((lens + page_len - 1) // page_len).sum())
    cached = 2 * int(lens.sum()) * k_pool[0, 0].nbytes
    return q.nbytes + cached + table_entries * table.itemsize + lens.nbytes


def bytes_written(q: Tensor, *cache: Tensor) -> int:
    return q.nbytes
