#!POPCORN leaderboard top_k
"""Top k in Triton: one pass at the speed of memory discards nearly everything, and the rest is small.

What bounds it. Every value must be read once. A radix selection reads them several times, and a sort does
far more work than the k results need.

The idea. Cut a row into groups, and take each group's maximum. The k groups with the largest maxima hold a
right answer: a value anywhere else has k values at least as large, one in each of them. That is so for any
data, ties included, so there is no bad case to fall back from. One kernel streams the rows and writes the
maxima. A second, with one program a row, chooses k groups, reads them again, and chooses k values. Groups
of about sqrt(V / k) make both choices equally small: a few thousand values, which fit in registers.

Choosing without sorting. Floats become integers of the same order, and a bisection finds a threshold that
k of them reach: each step is a comparison and a sum. Only those k are put in order, by counting for each
how many go before it. That is k * k comparisons, but none waits for another.

Short rows with a small k have nothing to discard. A warp holds such a row and takes its maximum k times.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

SHORT_ROW, SMALL_K = 1024, 16
MOST_IN_REGISTERS = 8192
STREAM_BLOCK, STREAM_WARPS = 4096, 4
CHOOSING_WARPS = 8
# A row that is spread over several warps needs a barrier for each maximum.
SHORT_BLOCK, SHORT_WARPS = 512, 1
# Below the key of -inf, so that padding is never chosen.
NOTHING = tl.constexpr(-(2**31))
# From Hopper on, a kernel can be launched while the one before it runs, and wait on the chip for its results.
EARLY_LAUNCH = not triton.knobs.runtime.interpret and torch.cuda.get_device_capability() >= (9, 0)


@triton.jit
def flip_negatives(bits: tl.tensor) -> tl.tensor:
    """Turns a float's bits into a key, an integer that compares as the float does, and a key back again."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def load_keys(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    # All ones is the NaN whose key is NOTHING.
    return flip_negatives(tl.load(pointers.to(tl.pointer_type(tl.int32)), mask=mask, other=-1))


@triton.jit
def value_of(keys: tl.tensor) -> tl.tensor:
    return flip_negatives(keys).to(tl.float32, bitcast=True)


@triton.jit
def choose(keys: tl.tensor, k: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Which keys are the k largest, and a different slot below k for each of those."""
    # At least k keys reach `low`, and fewer than k reach `low + 2 * step`. Most rows end early, on exactly k.
    low, step, reached = tl.full((), NOTHING, tl.int32), tl.full((), 2**31, tl.uint32), k + 1
    while (step != 0) & (reached != k):
        middle = low + step.to(tl.int32, bitcast=True)
        count = tl.sum((keys >= middle).to(tl.int32))
        low, reached = tl.where(count >= k, middle, low), tl.where(count >= k, count, reached)
        step >>= 1
    # Keys above `low` fill the slots from the first, and keys equal to it from the last, until they meet.
    # One scan counts both kinds, in the two halves of a word.
    above, equal = keys > low, keys == low
    marks = above.to(tl.int32) + (equal.to(tl.int32) << 16)
    counts = tl.cumsum(marks, 0)
    slots = tl.where(above, (counts & 0xFFFF) - 1, k - (counts >> 16))
    return above | (equal & (slots >= (tl.sum(marks) & 0xFFFF))), slots


@triton.jit
def count_before(keys: tl.tensor, places: tl.tensor, others: tl.tensor, other_places: tl.tensor) -> tl.tensor:
    """For each key, how many of the others come before it in the result. The earlier place wins a tie."""
    wins = others[:, None] > keys[None, :] - (other_places[:, None] < places[None, :]).to(tl.int32)
    return tl.sum(wins.to(tl.int32), axis=0)


@triton.jit
def group_maxima(
    x: tl.tensor,
    maxima: tl.tensor,
    length: tl.constexpr,
    group: tl.constexpr,
    block: tl.constexpr,
    early_launch: tl.constexpr,
) -> None:
    if early_launch:
        gdc_launch_dependents()
    groups: tl.constexpr = (length + group - 1) // group
    programs: tl.constexpr = (groups + block - 1) // block
    row = (tl.program_id(0) // programs).to(tl.int64)
    number = tl.program_id(0) % programs * block + tl.arange(0, block)
    column = number[:, None] * group + tl.arange(0, group)[None, :]
    values = tl.load(x + row * length + column, mask=column < length, other=-float("inf"))
    tl.store(maxima + row * groups + number, tl.max(values, axis=1), mask=number < groups)


@triton.jit
def top_of_groups(
    x: tl.tensor,
    maxima: tl.tensor,
    scratch: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    length: tl.constexpr,
    k: tl.constexpr,
    group: tl.constexpr,
    group_slots: tl.constexpr,
    k_slots: tl.constexpr,
    early_launch: tl.constexpr,
) -> None:
    groups: tl.constexpr = (length + group - 1) // group
    row = tl.program_id(0).to(tl.int64)
    x += row * length
    # Triton cannot scatter within registers, so what is chosen is packed through memory.
    best_groups = scratch + row * 3 * k
    best_keys, best_columns = best_groups + k, best_groups + 2 * k
    if early_launch:
        gdc_wait()

    number = tl.arange(0, group_slots)
    chosen, slots = choose(load_keys(maxima + row * groups + number, number < groups), k)
    tl.store(best_groups + slots, number, mask=chosen)
    tl.debug_barrier()

    member = tl.arange(0, k_slots * group)
    column = tl.load(best_groups + member // group, mask=member < k * group, other=groups) * group
    column += member % group
    keys = load_keys(x + column, column < length)
    chosen, slots = choose(keys, k)
    tl.store(best_keys + slots, keys, mask=chosen)
    tl.store(best_columns + slots, column, mask=chosen)
    tl.debug_barrier()

    slot = tl.arange(0, k_slots)
    best = tl.load(best_keys + slot, mask=slot < k, other=NOTHING)
    columns = tl.load(best_columns + slot, mask=slot < k)
    rank = tl.zeros_like(slot)
    for first in range(0, k, 64):
        other = first + tl.arange(0, 64)
        rank += count_before(best, slot, tl.load(best_keys + other, mask=other < k, other=NOTHING), other)
    tl.store(values + row * k + rank, value_of(best), mask=slot < k)
    tl.store(indices + row * k + rank, columns, mask=slot < k)


@triton.jit
def top_of_short_rows(
    x: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    rows: int,
    length: tl.constexpr,
    k: tl.constexpr,
    block_rows: tl.constexpr,
    width: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * block_rows + tl.arange(0, block_rows)[:, None]
    column = tl.arange(0, width)[None, :]
    keys = load_keys(x + row * length + column, (row < rows) & (column < length))
    for rank in tl.static_range(k):
        best = tl.max(keys, axis=1, keep_dims=True)
        place = tl.min(tl.where(keys == best, column, width), axis=1, keep_dims=True)
        keys = tl.where(column == place, NOTHING, keys)
        tl.store(values + row * k + rank, value_of(best), mask=row < rows)
        tl.store(indices + row * k + rank, place, mask=row < rows)


@triton.jit
def top_by_counting(
    x: tl.tensor, values: tl.tensor, indices: tl.tensor, length: int, k: int, block: tl.constexpr
) -> None:
    """For a k so large that groups discard too little. It is quadratic in the row's length."""
    programs = tl.cdiv(length, block)
    row = (tl.program_id(0) // programs).to(tl.int64)
    column = tl.program_id(0) % programs * block + tl.arange(0, block)
    keys = load_keys(x + row * length + column, column < length)
    rank = tl.zeros_like(column)
    for first in range(0, length, block):
        other = first + tl.arange(0, block)
        rank += count_before(keys, column, load_keys(x + row * length + other, other < length), other)
    tl.store(values + row * k + rank, value_of(keys), mask=(column < length) & (rank < k))
    tl.store(indices + row * k + rank, column, mask=(column < length) & (rank < k))


def group_size(length: int, k_slots: int) -> int:
    """The least power of two at which there are at most twice as many maxima as candidates."""
    group = 1
    while length > 2 * k_slots * group * group:
        group *= 2
    return group


def custom_kernel(data: tuple[torch.Tensor, int]) -> tuple[torch.Tensor, torch.Tensor]:
    x, k = data
    rows, length = x.shape
    values, indices = x.new_empty(rows, k), x.new_empty(rows, k, dtype=torch.int64)
    k_slots = triton.next_power_of_2(k)
    group = group_size(length, k_slots)
    groups = triton.cdiv(length, group)

    if length <= SHORT_ROW and k <= SMALL_K:
        width = triton.next_power_of_2(length)
        block_rows = max(1, SHORT_BLOCK // width)
        top_of_short_rows[(triton.cdiv(rows, block_rows),)](
            x, values, indices, rows, length, k, block_rows, width, num_warps=SHORT_WARPS
        )
    elif k <= groups and max(groups, k_slots * group) <= MOST_IN_REGISTERS:
        maxima, scratch = x.new_empty(rows, groups), x.new_empty(rows, 3 * k, dtype=torch.int32)
        block = max(1, STREAM_BLOCK // group)
        group_maxima[(rows * triton.cdiv(groups, block),)](
            x, maxima, length, group, block, EARLY_LAUNCH, num_warps=STREAM_WARPS
        )
        top_of_groups[(rows,)](
            *(x, maxima, scratch, values, indices, length, k, group),
            *(triton.next_power_of_2(groups), k_slots, EARLY_LAUNCH),
            num_warps=CHOOSING_WARPS,
            launch_pdl=EARLY_LAUNCH,
        )
    else:
        top_by_counting[(rows * triton.cdiv(length, 128),)](x, values, indices, length, k, 128)
    return values, indices
