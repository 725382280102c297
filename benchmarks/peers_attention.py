"""Libraries' decode attention. Planning, and laying the cache out as each wants it, are not timed."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness.formats.binding import Binding

Calls = tuple[Callable[[], Any], ...]
# The size that FlashInfer's manual recommends.
_WORKSPACE_BYTES = 128 << 20


def cached_rows(data: Any) -> torch.Tensor:
    """[2, positions, Hkv, D]: the keys and the values in use, one sequence after another."""
    _, k_pool, v_pool, table, lens = data
    is_cached = torch.arange(table.size(1) * k_pool.size(1), device=table.device) < lens[:, None]
    return torch.stack([pool[table].flatten(1, 2)[is_cached] for pool in (k_pool, v_pool)])


def flashinfer(binding: Binding, data: Any) -> Calls:
    """Its paged decode, with tensor cores and without."""
    wrapper = importlib.import_module("flashinfer").BatchDecodeWithPagedKVCacheWrapper
    q, k_pool, v_pool, table, lens = data
    _, page_len, kv_heads, dim = k_pool.shape
    counts = (lens + page_len - 1) // page_len
    pages = table[torch.arange(table.size(1), device=q.device) < counts[:, None]]
    layout = _starts(counts), pages, (lens - 1) % page_len + 1, q.size(1), kv_heads, dim, page_len
    calls = []
    for tensor_cores in (True, False):
        decoder = wrapper(q.new_zeros(_WORKSPACE_BYTES, dtype=torch.uint8), use_tensor_cores=tensor_cores)
        decoder.plan(*layout, q_data_type=q.dtype, kv_data_type=q.dtype)
        calls.append(partial(decoder.run, q, (k_pool, v_pool)))
    return tuple(calls)


def contiguous_flash(binding: Binding, data: Any) -> Calls:
    """torch's flash attention for sequences of different lengths, packed end to end."""
    q, lens = data[0], data[4]
    bounds = _starts(torch.ones_like(lens)), _starts(lens), 1, int(lens.max())
    attend = partial(torch.ops.aten._flash_attention_forward, q, *cached_rows(data), *bounds)
    return (lambda: attend(0.0, is_causal=False, return_debug_mask=False)[0],)


def even_sdpa(backend: str, binding: Binding, data: Any) -> Calls:
    """Each head's keys are contiguous. A group's queries go in as heads, and also as one head's positions."""
    q, rows = data[0], cached_rows(data)
    even = rows[:, : rows.size(1) // len(q) * len(q)].unflatten(1, (len(q), -1))
    keys, values = even.transpose(2, 3).contiguous()

    def attend(queries: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(getattr(SDPBackend, backend)):
            return F.scaled_dot_product_attention(queries, keys, values, enable_gqa=True)

    return partial(attend, q[:, :, None]), partial(attend, q.unflatten(1, (keys.size(1), -1)))


def _starts(counts: torch.Tensor) -> torch.Tensor:
    return F.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))
