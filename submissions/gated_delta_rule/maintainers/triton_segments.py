#!POPCORN leaderboard gated_delta_rule
"""The gated delta rule in Triton: chunks turn steps into matrix products, and segments fill the chip.

What bounds it. A step of one head must move 1 KB, and needs about 100 FLOPs for each byte, so the floor is
memory. The danger is the chain: each step waits for the one before, and there may be only four heads.

Chunks. Step t adds outer(k[t], u[t]) to the state, where u[t] depends on the earlier u. For 64 steps from a
state S, that is a triangular system. With `since` the decay since the chunk's start, and `until` the decay
until its end:

    e = beta * (v - since * k @ S)
    u = e + solver @ e
    o = since * q @ S + scores @ u
    S = since[-1] * S + k.T @ (until * u)

`solver` and `scores` are 64 by 64 and do not depend on S, so `prepare` makes them for all chunks at once.
The system's inverse is I + solver. Adding e apart from the product costs nothing, and spares the largest term
of u two roundings to bfloat16. That takes the worst error from about 0.75 of the tolerance to 0.55.

The state stays in registers. The usual design writes every chunk's state to memory, with three more tensors
of v's size, and reads them back in later kernels. That is over four times the floor's bytes. `scan` makes the
outputs while it has the state, and the two kernels move twice the floor's bytes.

Everything is transposed. Hopper's tensor cores can take their left operand from registers, but the right one
only from shared memory. In the lines above, each result is the next product's right operand. Transposed, it
is the left, so the chain never leaves the registers. Shared memory holds only what the copy engine (TMA) has
loaded ahead. The engine reads zeros past a tensor's edge, and a step of zeros leaves the state as it is.

Segments. With fewer heads than SMs, a sequence is cut into segments. A segment's effect is linear: it takes S
to carry @ S + fresh. `fresh` is what the scan makes of a zero state, and `carry` is what it makes of an
identity matrix when v is zero. So the same scan, with no outputs, first summarises all segments at once. Then
`link` finds each segment's starting state with one product. Nothing is assumed to have decayed.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

LEVELS = tl.constexpr(6)
CHUNK = tl.constexpr(2**LEVELS.value)
# K and V are padded to this.
WIDTH = tl.constexpr(128)
LOG2_E = tl.constexpr(1.4426950408889634)
# The columns of S never mix, so a program may take a part of them. A whole `scan` fills an SM, and loads k
# and q only once. Two halves of a summary fit in an SM, and one multiplies while the other scales and rounds.
SCAN_PART, SUMMARY_PART, LINK_PART = 128, 64, 16
# Summarising is about as much work again as scanning, so two segments would gain nothing.
FEWEST_SEGMENTS = 3
FEWEST_CHUNKS_IN_SEGMENT = 2


@triton.jit
def load_chunk(x: tl.tensor, batch: tl.tensor, chunk: tl.tensor, column: tl.tensor) -> tl.tensor:
    return x.load([batch, chunk * CHUNK, column]).reshape(CHUNK, x.block_shape[2])


@triton.jit
def invert(lower: tl.tensor) -> tl.tensor:
    """The inverse of I + lower, less I, from the part of `lower` below the diagonal.

    Substitution would take a row at a time. Instead, the inverses X and Y of two neighbouring diagonal blocks
    give that of the block twice their size, whose corner is -Y @ corner @ X. Two products do that for every
    pair. With keys of length 1, no element exceeds 1, so float16 is safe, and has 3 more bits than bfloat16.
    """
    row, column = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    negated = tl.where(row > column, -lower, 0.0)
    inverse = tl.where(row == column, 1.0, tl.where(row ^ column == 1, negated, 0.0))
    for level in tl.static_range(1, LEVELS):
        blocks = inverse.to(tl.float16)
        corners = tl.dot(tl.dot(blocks, negated.to(tl.float16)).to(tl.float16), blocks)
        inverse = tl.where((row ^ column) >> level == 1, corners, inverse)
    return tl.where(row == column, 0.0, inverse)


@triton.jit(do_not_specialize=["length", "heads"])
def prepare(
    q: tl.tensor,
    k: tl.tensor,
    g: tl.tensor,
    beta: tl.tensor,
    solvers: tl.tensor,
    scores: tl.tensor,
    factors: tl.tensor,
    length: int,
    heads: int,
) -> None:
    """One chunk of one head. `head` counts through the whole batch."""
    chunks = tl.cdiv(length, CHUNK)
    # Heads first, so that programs which run together read neighbouring memory.
    all_heads = tl.num_programs(0) // chunks
    head, chunk = tl.program_id(0) % all_heads, tl.program_id(0) // all_heads
    batch, slot, step = head // heads, head * chunks + chunk, tl.arange(0, CHUNK)
    t = chunk * CHUNK + step
    at = (batch * length + t) * heads + head % heads
    rates, gates = tl.load(beta + at, mask=t < length, other=0.0), tl.load(g + at, mask=t < length, other=0.0)
    keys = load_chunk(k, batch, chunk, head % heads * WIDTH)
    queries = load_chunk(q, batch, chunk, head % heads * WIDTH)

    logs = tl.cumsum(gates * LOG2_E, 0)
    # A chunk's factors are `since`, `until` and beta.
    own = factors + 3 * CHUNK * slot
    tl.store(own + step, tl.exp2(logs))
    # No g is positive, so the least sum is the last.
    tl.store(own + CHUNK + step, tl.exp2(tl.min(logs) - logs))
    tl.store(own + 2 * CHUNK + step, rates)
    # Subtract before the exponential: a quotient of two decays could be 0 / 0.
    between = tl.exp2(tl.where(step[:, None] >= step[None, :], logs[:, None] - logs[None, :], -float("inf")))
    scores.store([slot * CHUNK, 0], (tl.dot(queries, keys.T) * between).to(tl.bfloat16))
    solvers.store([slot * CHUNK, 0], invert(tl.dot(keys, keys.T) * between * rates[:, None]).to(tl.bfloat16))


@triton.jit(do_not_specialize=["chunks", "segment_chunks", "heads"])
def scan(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    solvers: tl.tensor,
    scores: tl.tensor,
    factors: tl.tensor,
    chunks: int,
    segment_chunks: int,
    heads: int,
    ends: tl.tensor,
    carries: tl.tensor = None,
    starts: tl.tensor = None,
    o: tl.tensor = None,
    scale: float = 1.0,
) -> None:
    """A part of one head's segment. With no `o` it summarises, and the parts past WIDTH make the carry."""
    part: tl.constexpr = v.block_shape[2]
    first, head, segment = tl.program_id(0) * part, tl.program_id(1), tl.program_id(2)
    batch, column = head // heads, head % heads * WIDTH
    index = segment * tl.num_programs(1) + head
    # Past the last head, v reads as zeros.
    value_column = tl.where(first < WIDTH, column + first, heads * WIDTH)
    if o is None:
        state = tl.where(
            first + tl.arange(0, part)[:, None] == WIDTH + tl.arange(0, WIDTH)[None, :], 1.0, 0.0
        )
    else:
        state = starts.load([index * WIDTH, first]).T

    step, end = tl.arange(0, CHUNK)[None, :], tl.minimum((segment + 1) * segment_chunks, chunks)
    for chunk in tl.range(segment * segment_chunks, end, num_stages=3):
        slot = head * chunks + chunk
        keys, values = load_chunk(k, batch, chunk, column), load_chunk(v, batch, chunk, value_column)
        own = factors + 3 * CHUNK * slot
        since, until = tl.load(own + step), tl.load(own + CHUNK + step)
        rates, solver = tl.load(own + 2 * CHUNK + step), solvers.load([slot * CHUNK, 0])

        rounded = state.to(tl.bfloat16)
        errors = rates * (values.T - since * tl.dot(rounded, keys.T))
        updates = tl.dot(errors.to(tl.bfloat16), solver.T, errors)
        if o is not None:
            outs = since * tl.dot(rounded, load_chunk(q, batch, chunk, column).T)
            outs = scale * tl.dot(updates.to(tl.bfloat16), scores.load([slot * CHUNK, 0]).T, outs)
            o.store([batch, chunk * CHUNK, value_column], outs.to(tl.bfloat16).T.reshape(1, CHUNK, part))
        state = tl.dot((until * updates).to(tl.bfloat16), keys, state * tl.load(own + CHUNK - 1))

    if o is not None:
        if end == chunks:
            ends.store([head * WIDTH, first], state.T)
    elif first < WIDTH:
        ends.store([index * WIDTH, first], state.T)
    else:
        carries.store([index * WIDTH, first - WIDTH], state.to(tl.bfloat16).T)


@triton.jit(do_not_specialize=["segments"])
def link(
    first_state: tl.tensor, fresh: tl.tensor, carries: tl.tensor, starts: tl.tensor, segments: int
) -> None:
    """The starting states of a head's segments. It is a chain, so small parts keep each step short."""
    first, head, all_heads = tl.program_id(0) * starts.block_shape[1], tl.program_id(1), tl.num_programs(1)
    state = first_state.load([head * WIDTH, first]).T
    starts.store([head * WIDTH, first], state.T)
    for segment in tl.range(segments - 1, num_stages=4):
        row = (segment * all_heads + head) * WIDTH
        state = tl.dot(state.to(tl.bfloat16), carries.load([row, 0]).T, fresh.load([row, first]).T)
        starts.store([row + all_heads * WIDTH, first], state.T)


def padded(x: torch.Tensor, axes: int = 1) -> torch.Tensor:
    missing = [it for size in reversed(x.shape[-axes:]) for it in (0, WIDTH.value - size)]
    return F.pad(x, missing) if any(missing) else x


def by_chunks(x: torch.Tensor, part: int = WIDTH.value) -> TensorDescriptor:
    """[B, T, H, WIDTH], with the heads side by side."""
    return TensorDescriptor.from_tensor(x.flatten(2), [1, CHUNK.value, part])


def by_squares(x: torch.Tensor, part: int) -> TensorDescriptor:
    """Square matrices, one below the other."""
    return TensorDescriptor.from_tensor(x.flatten(0, -2), [x.size(-1), part])


def custom_kernel(data: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    q, k, v, g, beta, state = data
    (batch, length, heads, key_width), value_width = k.shape, v.size(3)
    q, k, v, state = padded(q), padded(k), padded(v), padded(state, 2)
    chunk, width = CHUNK.value, WIDTH.value
    all_heads, chunks = batch * heads, triton.cdiv(length, chunk)
    wanted = torch.cuda.get_device_properties(q.device).multi_processor_count // all_heads
    segment_chunks = triton.cdiv(chunks, wanted) if wanted >= FEWEST_SEGMENTS else chunks
    segment_chunks = max(segment_chunks, FEWEST_CHUNKS_IN_SEGMENT)
    segments = triton.cdiv(chunks, segment_chunks)

    solvers, scores = (by_squares(it, chunk) for it in q.new_empty(2, all_heads, chunks, chunk, chunk))
    factors, queries, keys = g.new_empty(all_heads, chunks, 3, chunk), by_chunks(q), by_chunks(k)
    # It waits on a chain of twelve small products. With 128 registers, four programs take turns on an SM.
    prepare[(all_heads * chunks,)](
        queries, keys, g, beta, solvers, scores, factors, length, heads, maxnreg=128
    )
    shared = solvers, scores, factors, chunks, segment_chunks, heads

    starts = state
    if segments > 1:
        fresh, starts = state.new_empty(2, segments, *state.shape)
        carries = q.new_empty(fresh.shape)
        scan[2 * width // SUMMARY_PART, all_heads, segments - 1](
            *(queries, keys, by_chunks(v, SUMMARY_PART), *shared),
            ends=by_squares(fresh, SUMMARY_PART),
            carries=by_squares(carries, SUMMARY_PART),
            num_warps=SUMMARY_PART // 16,
        )
        first, added, each = (by_squares(it, LINK_PART) for it in (state, fresh, starts))
        link[width // LINK_PART, all_heads](first, added, by_squares(carries, width), each, segments)

    o, last_state = torch.empty_like(v), torch.empty_like(state)
    scan[width // SCAN_PART, all_heads, segments](
        *(queries, keys, by_chunks(v, SCAN_PART), *shared),
        ends=by_squares(last_state, SCAN_PART),
        starts=by_squares(starts, SCAN_PART),
        o=by_chunks(o, SCAN_PART),
        scale=key_width**-0.5,
        num_warps=SCAN_PART // 16,
    )
    return o[..., :value_width], last_state[..., :key_width, :value_width]
