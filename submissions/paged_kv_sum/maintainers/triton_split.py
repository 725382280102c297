#!POPCORN leaderboard paged_kv_sum
"""Sums over a paged cache in Triton: every sequence is split across the chip, in one launch.

What bounds it. One addition for each value read, so memory. But the whole read is so short that every
trip to memory that nothing overlaps, before the stream or after it, shows in the time.

Filling the chip. One program a sequence would leave half of the SMs idle, and the longest would finish
alone. So a sequence's tiles are dealt in turn to several programs, and neighbouring programs belong to
different sequences: every SM holds a mix of long and short ones. Together they ask for several times the
bytes that memory can have in flight, so what the short ones free, the long ones take up.

Before the stream. Dealing in turn also means that a program knows its tiles without knowing the length,
so the length and the first page numbers come in one trip. Later page numbers are fetched a tile ahead. A
thread reads a run of rows from one page: one page number buys many independent 16-byte loads.

After the stream. A second kernel, or a fence and a counter, would add several trips. Here a partial sum
is its own signal. It is posted to a mailbox in a form that is never zero, and the sequence's last program
reads the mailbox until no word is zero, adds in a fixed order, and clears it for the next call. That
program waits only for ones that started before it, and those wait for nothing.
"""

import functools
from typing import NamedTuple

import torch
import triton
import triton.language as tl


class Tiling(NamedTuple):
    splits: int
    """Programs for each sequence and block of features."""
    runs: int
    """Runs in a tile: as many as give each thread one 16-byte column of one run."""
    run_rows: int
    """Rows in a run, and so the loads that a thread has in flight."""
    features: int
    warps: int
    registers: int
    """For each thread. Left to itself, the assembler saves registers by issuing fewer loads at once."""


# Keyed by the bytes of one value, and tuned on an H100. 64 sequences then make about eight programs for each
# SM in float32 and two in bfloat16, all resident. More programs than these were slower.
TILINGS = {
    4: Tiling(splits=8, runs=8, run_rows=8, features=64, warps=4, registers=64),
    2: Tiling(splits=4, runs=16, run_rows=8, features=128, warps=8, registers=64),
}
# This bounds the mailbox. A batch too large to be split within it fills the chip as it is.
MAILBOX_WORDS = 1 << 17


@triton.jit
def collect(slots: tl.tensor, expected: tl.tensor) -> tl.tensor:
    """Wait for the expected slots, empty them, and return the sum of their rows."""
    # -1 is the posted form of 0.0.
    words = tl.load(slots, mask=expected, other=-1, volatile=True)
    while tl.max((words == 0).to(tl.int32)) != 0:
        words = tl.load(slots, mask=expected, other=-1, volatile=True)
    tl.store(slots, 0, mask=expected)
    return tl.sum((~words).to(tl.float32, bitcast=True), axis=0)


@triton.jit
def post(slot: tl.tensor, partial: tl.tensor) -> None:
    # Only a NaN of all ones would invert to zero, so every NaN travels as the usual one.
    bits = tl.where(partial == partial, partial.to(tl.int32, bitcast=True), 0x7FC00000)
    tl.store(slot, ~bits, cache_modifier=".cg")


# Only what decides the width of the loads is specialised, so that few shapes need a new compilation.
@triton.jit(do_not_specialize=["start", "start_page", "last_page", "page_len", "rows", "cols", "splits"])
def paged_kv_sum_split(
    pool: tl.tensor,
    table: tl.tensor,
    lens: tl.tensor,
    out: tl.tensor,
    mailbox: tl.tensor,
    page_stride: tl.tensor,
    row_stride: tl.tensor,
    feature_stride: tl.tensor,
    features: tl.tensor,
    start: tl.tensor,
    start_page: tl.tensor,
    last_page: tl.tensor,
    page_len: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    splits: tl.tensor,
    page_runs: tl.constexpr,
    senders: tl.constexpr,
    runs: tl.constexpr,
    run_rows: tl.constexpr,
    block: tl.constexpr,
) -> None:
    sequence, split = tl.program_id(0), tl.program_id(2)
    feature = tl.program_id(1) * block + tl.arange(0, block)
    table += sequence.to(tl.int64) * cols
    cols = tl.where(sequence < rows, cols, 0)

    # A page is page_runs runs, of which the last may be short.
    first_run = start_page * page_runs + split * runs
    run = first_run + tl.arange(0, runs)[:, None]
    page = tl.load(table + run // page_runs, mask=run // page_runs < cols, other=0)
    end = tl.minimum(tl.maximum(tl.load(lens + sequence), 0), cols * page_len)

    sums = tl.zeros((runs, block), tl.float32)
    columns = pool + feature[None, :].to(tl.int64) * feature_stride
    for _ in range(first_run, tl.cdiv(end, page_len) * page_runs, splits * runs):
        row = run % page_runs * run_rows
        position = run // page_runs * page_len + row
        low, high = start - position, tl.minimum(end - position, page_len - row)
        high = tl.where(feature[None, :] < features, high, 0)
        clamped = tl.minimum(page.to(tl.uint32), last_page.to(tl.uint32)).to(tl.int64)
        source = columns + clamped * page_stride + row.to(tl.int64) * row_stride
        run += splits * runs
        page = tl.load(table + run // page_runs, mask=run // page_runs < cols, other=0)
        for step in tl.static_range(run_rows):
            values = tl.load(source, mask=(low <= step) & (step < high), other=0.0)
            sums += values.to(tl.float32)
            source += row_stride
    total = tl.sum(sums, axis=0)

    group = sequence.to(tl.int64) * tl.num_programs(1) + tl.program_id(1)
    slots = mailbox + group * splits * block + tl.arange(0, block)
    if split < splits - 1:
        post(slots + split * block, total)
    else:
        sender = tl.arange(0, senders)[:, None]
        total += collect(slots[None, :] + sender * block, sender < splits - 1)
        tl.store(out + sequence.to(tl.int64) * features + feature, total, mask=feature < features)


@functools.cache
def empty_mailbox(device: torch.device, stream: int) -> torch.Tensor:
    """One for each stream, since calls on different streams may overlap."""
    return torch.zeros(MAILBOX_WORDS, dtype=torch.int32, device=device)


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor, torch.Tensor, int]) -> torch.Tensor:
    pool, table, lens, start = data
    if table.dim() != 2:
        raise ValueError(f"The table must have two dimensions, not {table.dim()}.")
    if len(pool) == 0:
        raise ValueError("The pool has no pages.")
    pages, page_len, features = pool.shape
    rows, cols = table.shape
    out = torch.empty(len(lens), features, dtype=torch.float32, device=pool.device)
    if not (out.numel() and page_len):
        return out.zero_()

    tiling = TILINGS[pool.element_size()]
    page_runs = triton.cdiv(page_len, tiling.run_rows)
    blocks = triton.cdiv(features, tiling.features)
    room = MAILBOX_WORDS // (len(lens) * blocks * tiling.features)
    splits = max(1, min(tiling.splits, room, triton.cdiv(cols * page_runs, tiling.runs)))
    start = min(max(start, 0), cols * page_len)
    stream = torch.cuda.current_stream().cuda_stream if pool.is_cuda else 0
    paged_kv_sum_split[len(lens), blocks, splits](
        *(pool, table.contiguous(), lens.contiguous(), out, empty_mailbox(pool.device, stream)),
        *(*pool.stride(), features, start, start // page_len, pages - 1, page_len, rows, cols, splits),
        page_runs=page_runs,
        # At least a word for each thread: two that shared one could read it at different times.
        senders=max(triton.next_power_of_2(tiling.splits), 32 * tiling.warps // tiling.features),
        runs=tiling.runs,
        run_rows=tiling.run_rows,
        block=tiling.features,
        num_warps=tiling.warps,
        maxnreg=tiling.registers,
    )
    return out
