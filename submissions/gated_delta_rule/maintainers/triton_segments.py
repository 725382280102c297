#!POPCORN leaderboard gated_delta_rule
"""The gated delta rule in Triton: chunks turn steps into matrix products, and segments fill the chip.

What bounds it. A step of one head must move 1 KB, and needs about 100 FLOPs for each byte, so the floor is
memory. The danger is the chain: each step waits for the one before, and there may be only four heads.

Chunks. Step t adds outer(k[t], u[t]) to the state, where u[t] depends on the earlier u. For 64 steps from a
state S, that is a triangular system. With `since` the decay since the chunk's start, and `until` the decay
until its end:

    u = solver @ (v - since * k @ S)
    o = since * q @ S + scores @ u
    S = since[-1] * S + k.T @ (until * u)

`solver` and `scores` are 64 by 64 and do not depend on S, so `prepare` makes them for all chunks at once.

The state stays in registers. The usual design writes every chunk's state to memory, with three more tensors
of v's size, and reads them back in later kernels. That is over four times the floor's bytes. `scan` makes the
outputs while it has the state, and the two kernels move twice the floor's bytes.

Everything is transposed. Hopper's tensor cores can take their left operand from registers, but the right one
only from shared memory. In the lines above, each result is the next product's right operand. Transposed, it
is the left, so the chain never leaves the registers, and shared memory holds only what was loaded ahead.

Segments. With fewer heads than SMs, a sequence is cut into segments. A segment's effect is linear: it takes S
to carry @ S + fresh. `fresh` is what the scan makes of a zero state, and `carry` is what it makes of an
identity matrix when v is zero. So the same scan, with no outputs, first summarises all segments at once. Then
each finds its starting state with one product for each earlier segment. Nothing is assumed to have decayed.
"""

import torch
import triton
import triton.language as tl

LEVELS = tl.constexpr(6)
CHUNK = tl.constexpr(2**LEVELS.value)
# K and V are padded to this. It gives each of two groups of four warps the 64 rows that a product needs.
WIDTH = tl.constexpr(128)
# Summarising is about as much work again as scanning, so two segments would gain nothing.
FEWEST_SEGMENTS = 3
FEWEST_CHUNKS_IN_SEGMENT = 2
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def first_step(head: tl.tensor, chunk: tl.tensor, length: int, heads: int) -> tl.tensor:
    """The index in [B, T, H] of the chunk's first step. `head` counts through the whole batch."""
    return ((head // heads).to(tl.int64) * length + chunk * CHUNK) * heads + head % heads


@triton.jit
def chunk_tile(
    x: tl.tensor, first_row: tl.tensor, steps_left: tl.tensor, heads: int, width: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The addresses of a chunk of one head, as [CHUNK, WIDTH], and which of them exist."""
    step, column = tl.arange(0, CHUNK)[:, None], tl.arange(0, WIDTH)[None, :]
    return x + first_row * width + (step * heads * width + column), (step < steps_left) & (column < width)


@triton.jit
def load_chunk(
    x: tl.tensor, first_row: tl.tensor, steps_left: tl.tensor, heads: int, width: tl.constexpr
) -> tl.tensor:
    addresses, exists = chunk_tile(x, first_row, steps_left, heads, width)
    return tl.load(addresses, mask=exists, other=0.0)


@triton.jit
def square(matrices: tl.tensor, index: tl.tensor, size: tl.constexpr) -> tl.tensor:
    """The addresses of matrices[index]."""
    along = tl.arange(0, size)
    return matrices + index.to(tl.int64) * size * size + (along[:, None] * size + along[None, :])


@triton.jit
def invert(lower: tl.tensor) -> tl.tensor:
    """The inverse of I + lower, from the part of `lower` below the diagonal.

    Substitution would take a row at a time. Instead, the inverses X and Y of two neighbouring diagonal blocks
    give that of the block twice their size, whose corner is -Y @ corner @ X. Two products do that for every
    pair. With keys of length 1, no element exceeds 1, so float16 is safe, and has 3 more bits than bfloat16.
    """
    row, column = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    negated = tl.where(row > column, -lower, 0.0)
    inverse = tl.where(row == column, 1.0, tl.where(row // 2 == column // 2, negated, 0.0))
    for level in tl.static_range(1, LEVELS):
        blocks = inverse.to(tl.float16)
        is_corner = (row >> level) ^ 1 == column >> level
        corners = tl.where(is_corner, tl.dot(blocks, negated.to(tl.float16)), 0.0)
        inverse = tl.dot(corners.to(tl.float16), blocks, inverse)
    return inverse


@triton.jit(do_not_specialize=["length", "heads"])
def prepare(
    q: tl.tensor,
    k: tl.tensor,
    g: tl.tensor,
    beta: tl.tensor,
    solvers: tl.tensor,
    scores: tl.tensor,
    decays: tl.tensor,
    length: int,
    heads: int,
    key_width: tl.constexpr,
) -> None:
    chunks = tl.cdiv(length, CHUNK)
    # Heads first, so that programs which run together read neighbouring memory.
    all_heads = tl.num_programs(0) // chunks
    head, chunk = tl.program_id(0) % all_heads, tl.program_id(0) // all_heads
    first_row, steps_left = first_step(head, chunk, length, heads), length - chunk * CHUNK
    slot, step = head * chunks + chunk, tl.arange(0, CHUNK)
    keys = load_chunk(k, first_row, steps_left, heads, key_width)
    queries = load_chunk(q, first_row, steps_left, heads, key_width)
    rates = tl.load(beta + first_row + step * heads, mask=step < steps_left, other=0.0)
    gates = tl.load(g + first_row + step * heads, mask=step < steps_left, other=0.0)

    logs = tl.cumsum(gates * LOG2_E, 0)
    tl.store(decays + 2 * slot * CHUNK + step, tl.exp2(logs))
    # No g is positive, so the least sum is the last.
    tl.store(decays + (2 * slot + 1) * CHUNK + step, tl.exp2(tl.min(logs) - logs))
    # Subtract before the exponential: a quotient of two decays could be 0 / 0.
    between = tl.exp2(tl.where(step[:, None] >= step[None, :], logs[:, None] - logs[None, :], -float("inf")))
    tl.store(square(scores, slot, CHUNK), tl.dot(queries, keys.T) * between)
    inverse = invert(tl.dot(keys, keys.T) * between * rates[:, None])
    tl.store(square(solvers, slot, CHUNK), inverse * rates[None, :])


@triton.jit(do_not_specialize=["length", "segment_chunks", "heads"])
def scan(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    solvers: tl.tensor,
    scores: tl.tensor,
    decays: tl.tensor,
    summaries: tl.tensor,
    first_state: tl.tensor,
    last_state: tl.tensor,
    o: tl.tensor,
    length: int,
    segment_chunks: int,
    heads: int,
    key_width: tl.constexpr,
    value_width: tl.constexpr,
    summarising: tl.constexpr,
) -> None:
    """One head's segment. `state` is S transposed: a row for each of V, and a column for each of K."""
    head, segment = tl.program_id(0), tl.program_id(1)
    if summarising:
        head, is_carry = head // 2, head % 2
    chunks = tl.cdiv(length, CHUNK)
    segments = tl.cdiv(chunks, segment_chunks)
    row, column = tl.arange(0, WIDTH)[:, None], tl.arange(0, WIDTH)[None, :]
    in_state = (row < value_width) & (column < key_width)
    state_offsets = head.to(tl.int64) * key_width * value_width + (column * value_width + row)
    if summarising:
        state = tl.where((row == column) & (is_carry == 1), 1.0, 0.0)
    else:
        state = tl.load(first_state + state_offsets, mask=in_state, other=0.0)
        for earlier in tl.range(head * segments, head * segments + segment, num_stages=3):
            fresh = tl.load(square(summaries, 2 * earlier, WIDTH))
            carry = tl.load(square(summaries, 2 * earlier + 1, WIDTH))
            state = tl.dot(state.to(tl.bfloat16), carry, fresh.to(tl.float32))

    step, end = tl.arange(0, CHUNK), tl.minimum((segment + 1) * segment_chunks, chunks)
    for chunk in tl.range(segment * segment_chunks, end, num_stages=3):
        first_row, steps_left = first_step(head, chunk, length, heads), length - chunk * CHUNK
        slot = head * chunks + chunk
        keys = load_chunk(k, first_row, steps_left, heads, key_width)
        values_left = steps_left * (1 - is_carry) if summarising else steps_left
        values = load_chunk(v, first_row, values_left, heads, value_width)
        since = tl.load(decays + 2 * slot * CHUNK + step)
        until = tl.load(decays + (2 * slot + 1) * CHUNK + step)

        rounded = state.to(tl.bfloat16)
        errors = values.T - tl.dot(rounded, keys.T) * since[None, :]
        updates = tl.dot(errors.to(tl.bfloat16), tl.load(square(solvers, slot, CHUNK)).T)
        if not summarising:
            outs = tl.dot(rounded, load_chunk(q, first_row, steps_left, heads, key_width).T) * since[None, :]
            outs = tl.dot(updates.to(tl.bfloat16), tl.load(square(scores, slot, CHUNK)).T, outs)
            addresses, exists = chunk_tile(o, first_row, steps_left, heads, value_width)
            tl.store(addresses, (outs * key_width**-0.5).to(tl.bfloat16).T, mask=exists)
        state *= tl.load(decays + 2 * slot * CHUNK + CHUNK - 1)
        state = tl.dot((updates * until[None, :]).to(tl.bfloat16), keys, state)

    if summarising:
        tl.store(square(summaries, 2 * (head * segments + segment) + is_carry, WIDTH), state)
    elif segment == segments - 1:
        tl.store(last_state + state_offsets, state, mask=in_state)


def custom_kernel(data: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    q, k, v, g, beta, state = data
    (batch, length, heads, key_width), value_width = k.shape, v.size(3)
    all_heads, chunks = batch * heads, triton.cdiv(length, CHUNK.value)
    # A program of `scan` fills an SM's shared memory, so this many segments run in one wave.
    wanted = torch.cuda.get_device_properties(q.device).multi_processor_count // all_heads
    segment_chunks = triton.cdiv(chunks, wanted) if wanted >= FEWEST_SEGMENTS else chunks
    segment_chunks = max(segment_chunks, FEWEST_CHUNKS_IN_SEGMENT)
    segments = triton.cdiv(chunks, segment_chunks)

    solvers, scores = q.new_empty(2, all_heads, chunks, CHUNK.value, CHUNK.value)
    decays = g.new_empty(all_heads, chunks, 2, CHUNK.value)
    summaries = q.new_empty(all_heads, segments, 2, WIDTH.value, WIDTH.value)
    o, last_state = torch.empty_like(v), torch.empty_like(state)
    prepare[(all_heads * chunks,)](q, k, g, beta, solvers, scores, decays, length, heads, key_width)
    tensors = q, k, v, solvers, scores, decays, summaries, state, last_state, o
    sizes = length, segment_chunks, heads, key_width, value_width
    if segments > 1:
        scan[2 * all_heads, segments - 1](*tensors, *sizes, summarising=True, num_warps=8)
    scan[all_heads, segments](*tensors, *sizes, summarising=False, num_warps=8)
    return o, last_state
