#!POPCORN leaderboard paged_kv_dequant
"""Gathering and dequantising a paged int8 cache in Triton: each program expands whole pages.

What bounds it. Memory, and mostly the stores: each byte read becomes four bytes written.

What the design does about it. Every access is a 16-byte vector. A load of four words leaves a thread with
64 bytes of output, which it could store only with gaps. So the threads trade values through shared memory,
and a warp writes 512 neighbouring bytes at a time. On an H100 that beats loading one word for each store.

A program makes two trips to memory: one for its page numbers, then one for all of its words and scales.
Other programs on the same SM store meanwhile.
"""

import torch
import triton
import triton.language as tl

# A tile is PAGES x ROWS x WORDS; larger pages take several. Tuned on an H100: a tile spans two of a
# benchmark's pages, which gives a thread two loads and eight stores.
PAGES = 2
ROWS = 16
WORDS = 32
NUM_WARPS = 4


@triton.jit
def signed_byte(packed: tl.tensor, index: tl.constexpr) -> tl.tensor:
    return (packed >> 8 * index).to(tl.int8).to(tl.float32)


# The strides and the row's length stay specialised: they tell Triton that the loads may be wide.
@triton.jit(do_not_specialize=["slots", "last_page", "page_len"])
def paged_kv_dequant_pages(
    pool: tl.tensor,
    scales: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    slots: tl.tensor,
    last_page: tl.tensor,
    page_len: tl.tensor,
    words: tl.tensor,
    page_stride: tl.tensor,
    row_stride: tl.tensor,
    word_stride: tl.tensor,
    tile_pages: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_words: tl.constexpr,
) -> None:
    # A slot is a cell of the table, and a page of the output.
    slot = tl.program_id(0) * tile_pages + tl.arange(0, tile_pages)[:, None, None]
    row = tl.program_id(1) * tile_rows + tl.arange(0, tile_rows)[None, :, None]
    word = tl.program_id(2) * tile_words + tl.arange(0, tile_words)[None, None, :]
    feature = tl.program_id(2) * 4 * tile_words + tl.arange(0, 4 * tile_words)[None, None, :]
    inside = (slot < slots) & (row < page_len)

    page = tl.load(table + slot, mask=slot < slots, other=0)
    page = tl.minimum(page.to(tl.uint32), last_page.to(tl.uint32)).to(tl.int64)
    source = pool + page * page_stride + row.to(tl.int64) * row_stride + word.to(tl.int64) * word_stride
    packed = tl.load(source, mask=inside & (word < words))

    # Joining and reshaping only name registers.
    even = tl.join(signed_byte(packed, 0), signed_byte(packed, 2))
    odd = tl.join(signed_byte(packed, 1), signed_byte(packed, 3))
    values = tl.reshape(tl.join(even, odd), (tile_pages, tile_rows, 4 * tile_words))
    if scales is not None:
        values *= tl.load(scales + page * page_len + row, mask=inside)
    target = out + (slot.to(tl.int64) * page_len + row) * (4 * words) + feature
    tl.store(target, values, mask=inside & (feature < 4 * words))


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor | None, torch.Tensor]) -> torch.Tensor:
    pool, scales, table = data
    if table.dim() != 2:
        raise ValueError(f"The table must have two dimensions, not {table.dim()}.")
    if len(pool) == 0:
        raise ValueError("The pool has no pages.")
    pages, page_len, words = pool.shape
    batch, cols = table.shape
    out = torch.empty(batch, cols * page_len, 4 * words, dtype=torch.float32, device=pool.device)
    if out.numel():
        grid = (triton.cdiv(table.numel(), PAGES), triton.cdiv(page_len, ROWS), triton.cdiv(words, WORDS))
        paged_kv_dequant_pages[grid](
            *(pool, None if scales is None else scales.contiguous(), table.contiguous(), out),
            *(table.numel(), pages - 1, page_len, words, *pool.stride()),
            *(PAGES, ROWS, WORDS),
            num_warps=NUM_WARPS,
        )
    return out
