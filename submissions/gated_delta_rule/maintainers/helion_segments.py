#!POPCORN leaderboard gated_delta_rule
"""The gated delta rule in pure Helion: chunks turn steps into matrix products, and segments fill the chip.

What bounds it. Memory is the floor, but each step waits for the one before, and there may be only four heads.
The design is that of triton_segments.py, which explains it. `prepare` solves all chunks of 64 steps at once.
`scan` carries the state through a segment's chunks in registers, and makes the outputs on the way. With few
heads it first summarises every segment, and `link` turns the summaries into the segments' starting states.

Writing it in Helion. Every tensor is a matrix, with the sequences one below the other and the heads side by
side. A head's chunk is then a plain tile, `k[t, head]`, and a config can hand its load to the copy engine.

Compiling once. Helion compiles a kernel again for each static shape, and for each axis that happens to have
size 1. Here shapes are dynamic, and ragged inputs are padded to whole tiles, so each kernel is compiled once.
A step of zeros leaves the state as it is. With dynamic shapes a global becomes a run-time argument, so the
kernels spell out a chunk's 64 steps and a head's 128 columns.
"""

import functools

import helion
import helion.language as hl
import torch
import torch.nn.functional as F

# Without host descriptors, Helion would not pipeline a loop that uses the copy engine.
COPY_ENGINE = {"indexing": "tensor_descriptor", "host_tensor_descriptors": True}
# block_sizes is [columns of the state]. A whole state fills an SM, and loads k and q only once.
DEFAULT = helion.Config(block_sizes=[128], num_warps=8, range_num_stages=[0, 3], **COPY_ENGINE)
# Two halves of a summary fit in an SM, and one multiplies while the other scales and rounds.
SUMMARY = helion.Config(block_sizes=[64], num_warps=4, range_num_stages=[0, 3], **COPY_ENGINE)
# The configs of the scan that makes the outputs, keyed by (B, T, H, K, V) for `kh tune`.
SHAPE_CONFIGS: dict[tuple[int, ...], helion.Config] = {
    (1, 8192, 16, 128, 128): DEFAULT,
    (4, 2048, 32, 128, 128): DEFAULT,
    (32, 512, 16, 128, 128): helion.Config(
        atomic_indexing=[],
        block_sizes=[128],
        host_tensor_descriptors=True,
        indexing=[
            "tensor_descriptor",
            "tensor_descriptor",
            "tensor_descriptor",
            "tensor_descriptor",
            "tensor_descriptor",
            "tensor_descriptor",
            "pointer",
            "tensor_descriptor",
            "pointer",
            "tensor_descriptor",
            "tensor_descriptor",
            "tensor_descriptor",
        ],
        l2_groupings=[1],
        load_eviction_policies=["", "", "", "", "", "", "", "last", "", ""],
        loop_orders=[[0, 1, 2]],
        num_stages=1,
        num_warps=8,
        pid_type="flat",
        range_flattens=[None, None],
        range_multi_buffers=[None, None],
        range_num_stages=[0, 3],
        range_unroll_factors=[0, 0],
        range_warp_specializes=[],
    ),
    (1, 32768, 4, 128, 128): DEFAULT,
}
CHUNK, WIDTH = 64, 128
# Summarising is about as much work again as scanning, so two segments would gain nothing.
FEWEST_SEGMENTS = 3
FEWEST_CHUNKS_IN_SEGMENT = 2
kernel = functools.partial(helion.kernel, static_shapes=False)


@kernel(config=helion.Config(num_warps=4))
def prepare(
    q: torch.Tensor, k: torch.Tensor, g: torch.Tensor, beta: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The results have a row for each step, one head after another."""
    steps, all_columns = k.shape
    solvers, scores = q.new_empty([g.size(0), 64]), q.new_empty([g.size(0), 64])
    factors = g.new_empty([3, g.size(0)])
    for first_column, first_step in hl.grid([0, 0], [all_columns, steps], [128, 64]):
        head, step = first_column // 128, hl.arange(64)
        t, columns = first_step + step, first_column + hl.arange(128)
        keys, queries, own = k[t, columns], q[t, columns], head * steps + t
        at = t * (all_columns // 128) + head
        # In base 2, which is what the hardware computes.
        rates, logs = beta[at], hl.cumsum(g[at] * 1.4426950408889634, 0)
        factors[0, own], factors[1, own], factors[2, own] = logs.exp2(), (logs.amin() - logs).exp2(), rates
        row, column = step[:, None], step[None, :]
        between = torch.where(row >= column, logs[:, None] - logs[None, :], -float("inf")).exp2()
        scores[own, :] = (hl.dot(queries, keys.T) * between).to(scores.dtype)

        # Each level doubles the diagonal blocks whose inverse is known.
        negated = torch.where(row > column, -hl.dot(keys, keys.T) * between * rates[:, None], 0.0)
        inverse = torch.where(row == column, 1.0, torch.where((row ^ column) == 1, negated, 0.0))
        rounded = negated.to(torch.float16)
        for level in range(1, 6):
            blocks = inverse.to(torch.float16)
            corners = hl.dot(hl.dot(blocks, rounded).to(torch.float16), blocks)
            inverse = torch.where((row ^ column) >> level == 1, corners, inverse)
        solvers[own, :] = torch.where(row == column, 0.0, inverse).to(solvers.dtype)
    return solvers, scores, factors


def scan(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    solvers: torch.Tensor,
    scores: torch.Tensor,
    factors: torch.Tensor,
    starts: torch.Tensor,
    segment_steps: int,
    scale: float,
    summarising: hl.constexpr,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The outputs, and each segment's last state. A summary is twice as wide: `fresh`, and then `carry`."""
    steps, all_columns = k.shape
    segments, width = steps // segment_steps, 256 if summarising else 128
    hl.specialize((solvers.size(1), scores.size(1)))
    o, ends = torch.empty_like(v), starts.new_empty([segments * all_columns, width])
    for part, head, segment in hl.tile([width, all_columns, segments], block_size=[None, 128, 1]):
        rows = segment.id * all_columns + head.index
        # The state is transposed, so that each result can be the next product's left operand.
        if summarising:
            state = (part.index[:, None] == 128 + head.index[None, :] % 128).float()
        else:
            state = starts[rows, part].T
        for t in hl.tile(segment.id * segment_steps, (segment.id + 1) * segment_steps, block_size=64):
            keys, own = k[t, head], head.id * steps + t.index
            values = hl.load(
                v,
                [t, part.index + head.begin],
                extra_mask=(part.index < 128)[None, :] if summarising else None,
            )
            since, until, rates = factors[0, own][None, :], factors[1, own][None, :], factors[2, own][None, :]
            rounded = state.to(k.dtype)
            errors = rates * (values.T - since * hl.dot(rounded, keys.T))
            updates = hl.dot(errors.to(k.dtype), solvers[own, :].T, acc=errors)
            if not summarising:
                outs = since * hl.dot(rounded, q[t, head].T)
                outs = scale * hl.dot(updates.to(k.dtype), scores[own, :].T, acc=outs)
                o[t, part.index + head.begin] = outs.to(o.dtype).T
            decay = factors[0, head.id * steps + t.begin + 63]
            state = hl.dot((until * updates).to(k.dtype), keys, acc=decay * state)
        ends[rows, part] = state.T
    return o, ends


@kernel(config=helion.Config(block_sizes=[16], num_warps=4, range_num_stages=[0, 3]))
def link(
    state: torch.Tensor, fresh: torch.Tensor, carries: torch.Tensor, segment_rows: int, sequence_rows: int
) -> torch.Tensor:
    """Each segment's starting state. A sequence's segments lie one below the other."""
    starts = state.new_empty([fresh.size(0), hl.specialize(carries.size(1))])
    for part, head in hl.tile([128, state.size(0)], block_size=[None, 128]):
        start = state[head, part]
        first = head.begin // segment_rows * (sequence_rows - segment_rows)
        for offset in hl.grid(first, first + sequence_rows, segment_rows):
            rows = head.index + offset
            starts[rows, part] = start
            start = hl.dot(carries[rows, :], start, acc=fresh[rows, part])
    return starts


# A kernel of its own: one that alternates between two values of a constexpr takes the host milliseconds.
summarise = kernel(scan, config=SUMMARY)


@functools.cache
def scan_with(config: helion.Config) -> helion.Kernel:
    return kernel(scan, config=config)


def padded(x: torch.Tensor, *sizes: int) -> torch.Tensor:
    """With zeros, until its last axes have these sizes."""
    missing = [it for axis, size in enumerate(reversed(sizes), 1) for it in (0, size - x.size(-axis))]
    return F.pad(x, missing) if any(missing) else x


def custom_kernel(data: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    q, k, v, g, beta, state = data
    (batch, length, heads, key_width), value_width = k.shape, v.size(3)
    config, chunks = SHAPE_CONFIGS.get((*k.shape, value_width), DEFAULT), helion.cdiv(length, CHUNK)
    wanted = helion.runtime.get_num_sm(q.device) // (batch * heads)
    segment_chunks = helion.cdiv(chunks, wanted) if wanted >= FEWEST_SEGMENTS else chunks
    segment_steps = CHUNK * max(segment_chunks, FEWEST_CHUNKS_IN_SEGMENT)
    segments = helion.cdiv(length, segment_steps)
    steps = segments * segment_steps

    q, k, v = (padded(x, steps, heads, WIDTH).view(-1, heads * WIDTH) for x in (q, k, v))
    g, beta = (padded(x, steps, heads).flatten() for x in (g, beta))
    starts = padded(state, WIDTH, WIDTH).view(-1, WIDTH)
    tensors, numbers = (q, k, v, *prepare(q, k, g, beta)), (segment_steps, key_width**-0.5)
    if segments > 1:
        _, summaries = summarise(*tensors, starts, *numbers, True)
        starts = link(starts, *summaries.split(WIDTH, 1), heads * WIDTH, segments * heads * WIDTH)
    o, ends = scan_with(config)(*tensors, starts, *numbers, False)
    o, ends = o.view(batch, steps, heads, WIDTH), ends.view(batch, segments, heads, WIDTH, WIDTH)
    return o[:, :length, :, :value_width], ends[:, -1, :, :key_width, :value_width]
