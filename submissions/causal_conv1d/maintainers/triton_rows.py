#!POPCORN leaderboard causal_conv1d
"""Causal depthwise convolution in Triton: one program for each stretch of a row.

What bounds it. Each output costs W multiply-adds and 8 bytes of traffic, so memory is the limit and a
plain copy of x is the time to aim for.

What the design does about it. Loading x once for each tap, shifted, breaks the 16-byte alignment, and
Triton falls back to narrow loads. So x is only ever loaded at multiples of four positions, a quad. A
thread holds its own quad and the one before it, which its neighbour fetches anyway, and the taps pick
their inputs from those eight registers. A program stays within one row, so the taps and the bias are
scalars. Nothing goes through shared memory, and no thread waits for another.
"""

import torch
import triton
import triton.language as tl

# Tuned on an H200. Two quads a thread keep enough bytes in flight while registers still allow every warp
# that an SM can hold, and a block that spans a benchmark's row, or half of it, fetches few quads twice.
MAX_BLOCK = 2048
POSITIONS_PER_WARP = 256


@triton.jit
def load_lanes(row: tl.tensor, positions: tl.tensor, length: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The first, second, third and fourth value of every quad, with zeros outside the row."""
    inside = (positions >= 0) & (positions < length)
    values = tl.load(row + positions, mask=inside, other=0.0)
    even, odd = tl.split(tl.reshape(values, (positions.shape[0] // 4, 2, 2)))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


# The number of channels only picks the taps, so it need not cost a compilation.
@triton.jit(do_not_specialize=["channels"])
def causal_conv1d_rows(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    channels: tl.tensor,
    length: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    # One grid axis, so that neighbouring programs touch neighbouring memory and rows may exceed 65,535.
    blocks_per_row: tl.constexpr = (length + block - 1) // block
    row = tl.program_id(0) // blocks_per_row
    positions = tl.program_id(0) % blocks_per_row * block + tl.arange(0, block)
    start = row.to(tl.int64) * length

    # x0 to x3 are the inputs of a quad's four outputs at the current lag; p0 to p3 wait to their left.
    x0, x1, x2, x3 = load_lanes(x + start, positions, length)
    channel = row % channels
    y0 = tl.zeros_like(x0) + tl.load(bias + channel)
    y1, y2, y3 = y0, y0, y0
    for lag in tl.static_range(width):
        if lag % 4 == 1:
            p0, p1, p2, p3 = load_lanes(x + start, positions - (lag + 3), length)
        if lag > 0:
            p1, p2, p3, x0, x1, x2, x3 = p0, p1, p2, p3, x0, x1, x2
        tap = tl.load(weight + channel * width + (width - 1 - lag))
        y0, y1, y2, y3 = y0 + tap * x0, y1 + tap * x1, y2 + tap * x2, y3 + tap * x3

    result = tl.reshape(tl.join(tl.join(y0, y2), tl.join(y1, y3)), (block,))
    tl.store(out + start + positions, result, mask=positions < length)


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor, torch.Tensor]) -> torch.Tensor:
    x, weight, bias = (tensor.contiguous() for tensor in data)
    batch, channels, length = x.shape
    out = torch.empty_like(x)
    block = min(MAX_BLOCK, max(4, triton.next_power_of_2(length)))
    warps = max(1, block // POSITIONS_PER_WARP)
    grid = (batch * channels * triton.cdiv(length, block),)
    causal_conv1d_rows[grid](x, weight, bias, out, channels, length, weight.size(1), block, num_warps=warps)
    return out
