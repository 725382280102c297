#!POPCORN leaderboard paged_decode_attention
"""Decode attention in Triton: sequences are cut into parts that fill the chip, and the parts are merged.

What bounds it. Each cached key and value is used by a handful of heads and never again, so memory is the
limit, and a bare read of them is the time to aim for.

Reading once. A program serves all the query heads that share a key and value head. They are the rows of a
small matrix product, padded to the 16 that the tensor cores want. Most of that arithmetic is wasted, and it
is still far cheaper than multiplying and adding across threads.

Filling the chip. One long sequence has work for only a few programs, so sequences are cut into parts. The
lengths are on the GPU, and asking for them would stall the host. So the grid covers the whole table, and a
program past the end of its sequence returns at once.

Softmax in parts. A program keeps the largest score so far, and rescales its sums when that grows. It ends
with its part's own attention, and the logarithm of its total weight. Merging is then one more softmax, over
those logarithms. That kernel is launched early and waits on the chip, so no gap opens between the two.

Keeping loads in flight. A tile's address comes from the table, so the loop's pipeline has two levels, page
numbers and then pages, which share its stages.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


class Plan(NamedTuple):
    programs: int
    """About how many to launch. Too few leave memory idle, and too many must wait for a second wave."""
    tile: int
    warps: int
    stages: int


DEFAULT_PLAN = Plan(512, 32, 4, 3)
# Keyed by (B, Hq, Hkv, D), and tuned on an H100. In each, all the programs fit on the chip at once.
SHAPE_PLANS: dict[tuple[int, ...], Plan] = {
    (32, 32, 8, 128): Plan(512, 64, 4, 3),
    (4, 32, 8, 128): Plan(384, 32, 1, 5),
    (1, 32, 8, 128): Plan(392, 32, 4, 5),
    (256, 16, 2, 128): Plan(512, 64, 2, 3),
}
SHORTEST_PART, MOST_PARTS = 128, 128
MERGED_VALUES = 2048
LOG2_E = 1.4426950408889634
# From Hopper on, a kernel can be launched while the one before it runs, and wait on the chip for its results.
EARLY_LAUNCH = not triton.knobs.runtime.interpret and torch.cuda.get_device_capability() >= (9, 0)


@triton.jit
def attend_to_part(
    q: tl.tensor,
    k_pool: tl.tensor,
    v_pool: tl.tensor,
    table: tl.tensor,
    lens: tl.tensor,
    part_outs: tl.tensor,
    part_logs: tl.tensor,
    cols: int,
    part_len: int,
    scale: float,
    kv_heads: tl.constexpr,
    group: tl.constexpr,
    dim: tl.constexpr,
    page_len: tl.constexpr,
    head_slots: tl.constexpr,
    dim_slots: tl.constexpr,
    tile: tl.constexpr,
    early_launch: tl.constexpr,
) -> None:
    if early_launch:
        gdc_launch_dependents()
    # Heads first, so that programs which run together read the same pages.
    sequence, kv_head, part = tl.program_id(0) // kv_heads, tl.program_id(0) % kv_heads, tl.program_id(1)
    member, feature = tl.arange(0, head_slots), tl.arange(0, dim_slots)[None, :]
    head = tl.program_id(0).to(tl.int64) * group + member
    is_real = (member[:, None] < group) & (feature < dim)
    queries = tl.load(q + head[:, None] * dim + feature, mask=is_real, other=0.0)
    begin = part * part_len
    end = tl.minimum(begin + part_len, tl.load(lens + sequence))
    if (begin >= end) & (part > 0):
        return

    table += sequence.to(tl.int64) * cols
    largest = tl.full((head_slots,), -float("inf"), tl.float32)
    totals = tl.zeros((head_slots, tile), tl.float32)
    sums = tl.zeros((head_slots, dim_slots), tl.float32)
    for first in range(begin, end, tile):
        position = first + tl.arange(0, tile)
        page = tl.load(table + position // page_len, mask=position < end, other=0).to(tl.int64)
        offsets = ((page * page_len + position % page_len) * kv_heads + kv_head)[:, None] * dim + feature
        # Rows past the end may hold NaN, which a weight of zero would not cancel.
        is_cached = (position[:, None] < end) & (feature < dim)
        keys = tl.load(k_pool + offsets, mask=is_cached, other=0.0)
        values = tl.load(v_pool + offsets, mask=is_cached, other=0.0)

        scores = tl.dot(queries, keys.T, input_precision="ieee") * scale
        scores = tl.where(position[None, :] < end, scores, -float("inf"))
        grown = tl.maximum(largest, tl.max(scores, axis=1))
        weights, shrink = tl.exp2(scores - grown[:, None]), tl.exp2(largest - grown)[:, None]
        # Adding up a row of weights needs other threads, so that waits until after the loop.
        largest, totals = grown, totals * shrink + weights
        sums = tl.dot(weights.to(values.dtype), values, sums * shrink, input_precision="ieee")

    total = tl.where(begin < end, tl.sum(totals, axis=1), 1.0)
    slot = head * tl.num_programs(1) + part
    tl.store(part_outs + slot[:, None] * dim + feature, sums / total[:, None], mask=is_real)
    tl.store(part_logs + slot, tl.where(begin < end, largest + tl.log2(total), 0.0), mask=member < group)


@triton.jit
def merge_parts(
    part_outs: tl.tensor,
    part_logs: tl.tensor,
    lens: tl.tensor,
    out: tl.tensor,
    parts: int,
    part_len: int,
    heads: tl.constexpr,
    dim: tl.constexpr,
    part_slots: tl.constexpr,
    block: tl.constexpr,
    early_launch: tl.constexpr,
) -> None:
    head = tl.program_id(0).to(tl.int64)
    part, feature = tl.arange(0, part_slots)[:, None], tl.program_id(1) * block + tl.arange(0, block)[None, :]
    # An empty sequence has one part, of zeros.
    is_written = (part == 0) | (part * part_len < tl.load(lens + head // heads))
    if early_launch:
        gdc_wait()
    slot = head * parts + part
    logs = tl.load(part_logs + slot, mask=is_written, other=-float("inf"))
    outs = tl.load(part_outs + slot * dim + feature, mask=is_written & (feature < dim), other=0.0)
    weights = tl.exp2(logs - tl.max(logs))
    merged = tl.sum(weights * outs, axis=0, keep_dims=True) / tl.sum(weights)
    tl.store(out + head * dim + feature, merged, mask=feature < dim)


def padded(size: int) -> int:
    return max(16, triton.next_power_of_2(size))


def custom_kernel(data: tuple[torch.Tensor, ...]) -> torch.Tensor:
    q, k_pool, _, table, lens = data
    (batch, heads, dim), (_, page_len, kv_heads, _), cols = q.shape, k_pool.shape, table.size(1)
    plan = SHAPE_PLANS.get((batch, heads, kv_heads, dim), DEFAULT_PLAN) if q.itemsize == 2 else DEFAULT_PLAN
    wanted_parts = min(max(1, plan.programs // (batch * kv_heads)), MOST_PARTS)
    part_len = max(SHORTEST_PART, triton.cdiv(cols * page_len, wanted_parts * plan.tile) * plan.tile)
    parts = triton.cdiv(cols * page_len, part_len)

    out = torch.empty_like(q)
    part_outs = out if parts == 1 else q.new_empty(batch, heads, parts, dim, dtype=torch.float32)
    part_logs = q.new_empty(batch, heads, parts, dtype=torch.float32)
    attend_to_part[batch * kv_heads, parts](
        *(*data, part_outs, part_logs, cols, part_len, LOG2_E * dim**-0.5),
        *(kv_heads, heads // kv_heads, dim, page_len, padded(heads // kv_heads), padded(dim), plan.tile),
        early_launch=EARLY_LAUNCH,
        num_warps=plan.warps,
        num_stages=plan.stages,
    )
    if parts > 1:
        # One warp a program needs no barrier. With many parts it takes fewer features, to fit its registers.
        part_slots = triton.next_power_of_2(parts)
        block = min(padded(dim), MERGED_VALUES // part_slots)
        merge_parts[batch * heads, triton.cdiv(dim, block)](
            *(part_outs, part_logs, lens, out, parts, part_len, heads, dim, part_slots, block),
            early_launch=EARLY_LAUNCH,
            num_warps=1,
            launch_pdl=EARLY_LAUNCH,
        )
    return out
