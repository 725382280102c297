#!POPCORN leaderboard triangle_multiply
"""The triangle update in Triton: one kernel on each side of the library's batched product.

What bounds it. Memory, but more of it than the floor counts. The sum over k needs whole rows of pairs for one
channel, and both norms need all the channels of one pair, so the data must cross memory twice in between. A
pair costs 8 * D bytes for x and the result, and 16 * H for four tensors in float16, each written once and
read once. That takes longer than the FLOPs.

Normalise where it is used. A kernel of its own for the first norm would write z and read it back, which is
another 4 * D bytes. `project` reads its rows of x once, keeps z in registers, and streams all five
matrices past it. x cannot be rounded before the norm, since its tails overflow float16.

Tall tiles. Each program reads all of the weights from L2. With 64 pairs to a program, that would be over
three times the bytes that it moves through memory. So it takes 128, and only a few channels at a time, to
leave room for z. Shared memory is left to the weights, which can then be loaded several steps ahead.

A gate beside its value. `pack` interleaves each projection's rows with its gate's. The tensor cores leave
neighbouring columns of a product in the same thread, so one product gives both, and gating moves no data.

Channels first. `project` stores its results transposed, so that each channel is a plain N by N matrix. The
sum over k is then an ordinary batched product, which cuBLAS does as well as we could. `finish` transposes
back, on its way into the last product.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from task import EPSILON
from triton.language.extra import libdevice


class Plan(NamedTuple):
    columns: int
    """How many rows of the packed weights `project` takes in a step."""
    warps: int
    stages: int


# A tile's sizes must be powers of two, so a row of x is held in pieces. H is padded to one piece.
PIECE = tl.constexpr(128)
PAIRS = 128
LOG2_E = tl.constexpr(1.4426950408889634)
# By the number of pieces. With one, two programs fit on an SM, and each computes while the other loads.
PLANS = {1: Plan(64, 4, 4), 2: Plan(64, 8, 3), 3: Plan(64, 8, 4)}
# Small, so that several programs fit on an SM and keep its memory busy.
FINISH_PAIRS, FINISH_COLUMNS = 64, 32


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    # The plain division spends several more instructions on huge divisors, for which 0 is right here.
    return libdevice.fast_dividef(1.0, 1.0 + tl.exp2(x * -LOG2_E))


@triton.jit
def affine(x: tl.tensor, weight: tl.tensor, bias: tl.tensor, first: int, count: tl.constexpr) -> tl.tensor:
    # Loaded in one dimension. As [1, PIECE], they would make Triton move all of x into their layout.
    at = tl.arange(0, PIECE) + first
    return x * tl.load(weight + at, at < count, 0.0)[None, :] + tl.load(bias + at, at < count, 0.0)[None, :]


@triton.jit
def in_registers(x: tl.tensor) -> tl.tensor:
    """Adds a product of zeros. Triton leaves an operand in registers only if it came from a product."""
    tall, wide = tl.zeros((x.shape[0], 16), x.dtype), tl.zeros((16, x.shape[1]), x.dtype)
    return tl.dot(tall, wide, x, out_dtype=x.dtype)


@triton.jit
def pack(
    projections: tl.tensor,
    output: tl.tensor,
    packed: tl.tensor,
    packed_output: tl.tensor,
    width: tl.constexpr,
    channels: tl.constexpr,
    pieces: tl.constexpr,
) -> None:
    """Pads and rounds the matrices. The rows are left and right, each with its gate, then the out gate."""
    channel, feature = tl.program_id(0), tl.program_id(1) * PIECE + tl.arange(0, PIECE)
    exists = (channel < channels) & (feature < width)
    for matrix in tl.static_range(5):
        row = channel + 4 * PIECE if matrix == 4 else 2 * (channel + matrix % 2 * PIECE) + matrix // 2
        weights = tl.load(projections + (matrix * channels + channel) * width + feature, exists, 0.0)
        tl.store(packed + row * pieces * PIECE + feature, weights)
    weights = tl.load(output + feature * channels + channel, exists, 0.0)
    tl.store(packed_output + feature * PIECE + channel, weights)


@triton.jit
def normalised_pieces(
    rows: tl.tensor,
    is_pair: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    epsilon: tl.constexpr,
    width: tl.constexpr,
    pieces: tl.constexpr,
) -> tl.tuple:
    feature = tl.arange(0, PIECE)[None, :]
    xs, zs, mean, variance = (), (), 0.0, 0.0
    for piece in tl.static_range(pieces):
        exists = is_pair & (feature + piece * PIECE < width)
        xs += (tl.load(rows + feature + piece * PIECE, exists, 0.0),)
        mean += xs[piece]
    mean = tl.sum(mean, 1)[:, None] * (1 / width)
    for piece in tl.static_range(pieces):
        centred = tl.where(feature + piece * PIECE < width, xs[piece] - mean, 0.0)
        variance += centred * centred
    scale = tl.rsqrt(tl.sum(variance, 1)[:, None] * (1 / width) + epsilon)
    for piece in tl.static_range(pieces):
        z = affine((xs[piece] - mean) * scale, weight, bias, piece * PIECE, width)
        zs += (in_registers(z.to(tl.float16)),)
    return zs


@triton.jit
def product(
    zs: tl.tuple, packed: tl.tensor, first: int, pieces: tl.constexpr, columns: tl.constexpr
) -> tl.tensor:
    """z @ packed[first : first + columns].T"""
    row, feature = first + tl.arange(0, columns)[None, :], tl.arange(0, PIECE)[:, None]
    sums = tl.zeros((zs[0].shape[0], columns), tl.float32)
    for piece in tl.static_range(pieces):
        sums = tl.dot(zs[piece], tl.load(packed + (row * pieces + piece) * PIECE + feature), sums)
    return sums


@triton.jit
def project(
    x: tl.tensor,
    mask: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    packed: tl.tensor,
    planes: tl.tensor,
    pairs: int,
    epsilon: tl.constexpr,
    width: tl.constexpr,
    pieces: tl.constexpr,
    tile: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    """Fills planes[3, PIECE, pairs] with left, right and the out gate."""
    pair = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)[:, None]
    is_pair = pair < pairs
    kept = tl.load(mask + pair, is_pair, 0.0)
    zs = normalised_pieces(x + pair * width, is_pair, weight, bias, epsilon, width, pieces)

    for first in range(0, 4 * PIECE, columns):
        sums = product(zs, packed, first, pieces, columns)
        values, gates = tl.split(tl.reshape(sums, (tile, columns // 2, 2)))
        plane = first // 2 + tl.arange(0, columns // 2)[None, :]
        tl.store(planes + plane.to(tl.int64) * pairs + pair, values * sigmoid(gates) * kept, is_pair)
    # A branch in one loop would break Triton 3.6's pipelining.
    # The out gate's sigmoid is left to `finish`, which has less arithmetic to do.
    for first in range(4 * PIECE, 5 * PIECE, columns):
        plane = first - 2 * PIECE + tl.arange(0, columns)[None, :]
        sums = product(zs, packed, first, pieces, columns)
        tl.store(planes + plane.to(tl.int64) * pairs + pair, sums, is_pair)


@triton.jit
def finish(
    mixed: tl.tensor,
    gates: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    packed_output: tl.tensor,
    result: tl.tensor,
    pairs: int,
    epsilon: tl.constexpr,
    width: tl.constexpr,
    channels: tl.constexpr,
    tile: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    pair = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)[:, None]
    channel = tl.arange(0, PIECE)[None, :]
    is_pair, is_channel, offsets = pair < pairs, channel < channels, channel.to(tl.int64) * pairs + pair
    sums = tl.load(mixed + offsets, is_pair, 0.0).to(tl.float32)
    gate = sigmoid(tl.load(gates + offsets, is_pair, 0.0).to(tl.float32))
    centred = tl.where(is_channel, sums - tl.sum(sums, 1)[:, None] * (1 / channels), 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1)[:, None] * (1 / channels) + epsilon)
    gated = (affine(centred * scale, weight, bias, 0, channels) * gate).to(tl.float16)

    for first in range(0, width, columns):
        feature = first + tl.arange(0, columns)[None, :]
        weights = tl.load(packed_output + feature * PIECE + tl.arange(0, PIECE)[:, None])
        tl.store(result + pair * width + feature, tl.dot(gated, weights), is_pair & (feature < width))


def custom_kernel(data: tuple[torch.Tensor, ...]) -> torch.Tensor:
    x, mask, in_weight, in_bias, projections, out_weight, out_bias, output = data
    (width, channels), pairs, side, piece = output.shape, mask.numel(), x.size(1), PIECE.value
    pieces = triton.cdiv(width, piece)
    plan = PLANS[pieces]

    packed = x.new_empty(5 * piece, pieces * piece, dtype=torch.float16)
    packed_output, planes = packed.new_empty(pieces * piece, piece), packed.new_empty(3, piece, pairs)
    pack[piece, pieces](projections, output, packed, packed_output, width, channels, pieces, num_warps=1)
    project[(triton.cdiv(pairs, PAIRS),)](
        *(x, mask, in_weight, in_bias, packed, planes, pairs, EPSILON, width, pieces, PAIRS, plan.columns),
        num_warps=plan.warps,
        num_stages=plan.stages,
    )
    left, right, gates = planes.view(3, -1, side, side)
    mixed, result = torch.bmm(left, right.mT), torch.empty_like(x)
    finish[(triton.cdiv(pairs, FINISH_PAIRS),)](
        *(mixed, gates, out_weight, out_bias, packed_output, result, pairs, EPSILON, width, channels),
        *(FINISH_PAIRS, FINISH_COLUMNS),
        num_stages=3,
    )
    return result
