#!POPCORN leaderboard paged_kv_sum
"""Sums over a paged cache in Triton: every sequence is split across the chip, in one launch.

What bounds it. One addition for each value read, so memory. But the whole read is so short that every
trip to memory that nothing overlaps, before the stream or after it, shows in the time.

Filling the chip. One program a sequence would leave half of the SMs idle, and the longest would finish
alone. So a program takes one small tile, and the GPU's own scheduler evens out the lengths: a program past
the end of its sequence returns at once.

Before the stream. A program knows its tile without knowing the length, so the length and the page numbers
come in one trip. A thread reads a run of rows from one page: one page number buys 16 independent 16-byte
loads. The pool's layout is compiled in, which takes every division off the way to the first load.

After the stream. A second kernel, or a last program that gathers partial sums, would add trips at the very
end. Here each program adds its sums to the output atomically, and is done. So the order of the additions,
and the last bits of the result, vary from call to call.

Zeroing without a second kernel. A sequence's first program zeroes the output, then raises a flag for each
program that has work. Each lowers its own flag before it adds, which leaves the flags ready for the next
call. The first programs start first and wait for no other, so nothing can deadlock.
"""

import functools

import torch
import triton
import triton.language as tl

# Tuned on an H100. A tile is RUNS runs of RUN_ROWS rows, by FEATURES features: each thread has one 16-byte
# column of one run. Larger tiles leave a longer tail, and smaller ones need more atomic additions.
RUNS, RUN_ROWS, FEATURES = 8, 16, 64
# Room for all of a thread's loads. Left to itself, the assembler saves registers by issuing fewer at once.
REGISTERS = 96
# These bound the workspace. Past them a program takes several tiles, and there are still enough programs.
FLAGS, MOST_SPLITS = 1 << 17, 1024


@triton.jit(do_not_specialize=["start", "start_page", "last_page", "rows", "cols"])
def paged_kv_sum_split(
    pool: tl.tensor,
    table: tl.tensor,
    lens: tl.tensor,
    out: tl.tensor,
    flags: tl.tensor,
    start: tl.tensor,
    start_page: tl.tensor,
    last_page: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    page_stride: tl.constexpr,
    row_stride: tl.constexpr,
    feature_stride: tl.constexpr,
    page_len: tl.constexpr,
    features: tl.constexpr,
    slots: tl.constexpr,
    tiles: tl.constexpr,
    runs: tl.constexpr,
    run_rows: tl.constexpr,
    block: tl.constexpr,
) -> None:
    sequence, split = tl.program_id(0), tl.program_id(2)
    feature = tl.program_id(1) * block + tl.arange(0, block)
    target = out + sequence.to(tl.int64) * features + feature
    flags += (sequence * tl.num_programs(1) + tl.program_id(1)) * slots
    table += sequence.to(tl.int64) * cols
    cols = tl.where(sequence < rows, cols, 0)

    # A page is page_runs runs, of which the last may be short.
    page_runs: tl.constexpr = (page_len + run_rows - 1) // run_rows
    first_run = start_page * page_runs + split * tiles * runs
    run = first_run + tl.arange(0, runs)[:, None]
    page = tl.load(table + run // page_runs, mask=run // page_runs < cols, other=0)
    end = tl.minimum(tl.maximum(tl.load(lens + sequence), 0), cols * page_len)
    end_run = tl.cdiv(end, page_len) * page_runs

    if split == 0:
        tl.store(target, 0.0, mask=feature < features)
        tl.debug_barrier()
        if slots > 1:
            slot = tl.arange(0, slots)
            tl.atomic_xchg(flags + slot, 1, mask=first_run + slot * tiles * runs < end_run, sem="release")
    if first_run >= end_run:
        return

    sums = tl.zeros((runs, block), tl.float32)
    columns = pool + feature[None, :].to(tl.int64) * feature_stride
    for _ in range(tiles):
        row = run % page_runs * run_rows
        position = run // page_runs * page_len + row
        low, high = start - position, tl.minimum(end - position, page_len - row)
        high = tl.where(feature[None, :] < features, high, 0)
        clamped = tl.minimum(page.to(tl.uint32), last_page.to(tl.uint32)).to(tl.int64)
        source = columns + clamped * page_stride + row.to(tl.int64) * row_stride
        run += runs
        page = tl.load(table + run // page_runs, mask=run // page_runs < cols, other=0)
        for step in tl.static_range(run_rows):
            values = tl.load(source, mask=(low <= step) & (step < high), other=0.0)
            sums += values.to(tl.float32)
            source += row_stride

    if slots > 1:
        while tl.atomic_xchg(flags + split, 0, sem="acquire") == 0:
            pass
    tl.atomic_add(target, tl.sum(sums, axis=0), mask=feature < features, sem="relaxed")


@functools.cache
def lowered_flags(device: torch.device, stream: int) -> torch.Tensor:
    """A set for each stream, since calls on different streams may overlap."""
    return torch.zeros(FLAGS, dtype=torch.int32, device=device)


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor, torch.Tensor, int]) -> torch.Tensor:
    pool, table, lens, start = data
    if table.dim() != 2:
        raise ValueError(f"The table must have two dimensions, not {table.dim()}.")
    if len(pool) == 0:
        raise ValueError("The pool has no pages.")
    pages, page_len, features = pool.shape
    rows, cols = table.shape
    out = torch.empty(len(lens), features, dtype=torch.float32, device=pool.device)
    if not (out.numel() and page_len and cols):
        return out.zero_()

    blocks = triton.cdiv(features, FEATURES)
    row_tiles = triton.cdiv(cols * triton.cdiv(page_len, RUN_ROWS), RUNS)
    room = max(1, min(MOST_SPLITS, FLAGS // triton.next_power_of_2(len(lens) * blocks)))
    tiles = triton.cdiv(row_tiles, room)
    splits = triton.cdiv(row_tiles, tiles)
    start = min(max(start, 0), cols * page_len)
    stream = torch.cuda.current_stream().cuda_stream if pool.is_cuda else 0
    paged_kv_sum_split[len(lens), blocks, splits](
        *(pool, table.contiguous(), lens.contiguous(), out, lowered_flags(pool.device, stream)),
        *(start, start // page_len, pages - 1, rows, cols, *pool.stride(), page_len, features),
        slots=triton.next_power_of_2(splits),
        tiles=tiles,
        runs=RUNS,
        run_rows=RUN_ROWS,
        block=FEATURES,
        num_warps=RUNS * FEATURES * pool.element_size() // (16 * 32),
        maxnreg=REGISTERS,
    )
    return out
