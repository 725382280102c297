#!POPCORN leaderboard dilated_conv1d
"""Dilated convolution in Triton, as a matrix product whose left operand is never built.

What bounds it. Laid side by side, the K input rows under a window make one row of a matrix, and the
output is that matrix times the weights. With hundreds of channels the tensor cores are the limit. With
four, an output row is 72 times the size of an input row, and the limit is writing it.

What the design does about it. There are three forward kernels, and a call launches one.

- `conv_deep`, for many channels, makes the taps steps of the product's inner loop. A tap's operand is a
  plain tile of x, some rows further on, so the copy engine (TMA) fetches it and no thread computes an
  address. The engine reads zeros outside a sequence, which is the padding, and clips the last tile.
- `conv_shallow`, for few channels, sees that an undilated window is one short run of memory. All its taps
  and channels fit one product, the weights stay in shared memory, and the loop does little but store.
- `conv_general` takes every other shape and dtype. Run backwards, it also gives the gradient of x.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


class Tiling(NamedTuple):
    rows: int  # output positions in a tile
    wide: int  # its output channels are wide + narrow, since Triton's blocks are powers of two
    narrow: int
    depth: int  # length of one product's contraction
    warps: int
    stages: int  # loads in flight; each takes (rows + wide + narrow) * depth * 2 bytes of 227 KB
    programs_per_sm: int  # that loop over tiles, loading the next while storing this one; 0: one a tile
    pieces: int = 1  # storing the wide part in pieces frees shared memory for another stage
    transposed: bool = False  # positions on the instruction's long side (256, against 64)


# By (K, Cin, Cout), for bfloat16, tuned on an H100. A large tile reads the fewest operand bytes for each
# product, and the accumulators of 128 x 256 outputs are as many as an SM's registers hold with room to work.
TILINGS = {
    # 256 tiles: two nearly full rounds on 132 SMs.
    (3, 256, 256): Tiling(128, 256, 0, 64, 8, 4, 1, 2, False),
    # 128 tiles of 192 channels are one round. Tiles of 128 channels would need a second, half empty.
    # Transposed, the wide and the narrow part both put all 128 positions on the instruction's long side.
    (3, 768, 384): Tiling(128, 128, 64, 64, 4, 4, 0, 1, True),
    # 256 tiles again, with too few channels to fill the instruction's long side.
    (9, 128, 128): Tiling(256, 128, 0, 64, 8, 4, 1, 2, True),
    # A tile spans whole rows, so it is one run of memory. One program's stores hide another's product.
    # Only two programs fit an SM at once; the rest queue, and go to whichever SM is free first.
    (15, 4, 288): Tiling(64, 256, 32, 64, 8, 5, 8, 1, False),
}
UNTUNED = Tiling(128, 128, 0, 64, 4, 3, 0)  # small enough that two programs share an SM

# The general kernels take every size at run time, so each compiles once for a dtype. With these blocks
# and no pipelining, float64 needs about 150 registers; left to itself, ptxas would spill to reach 128.
BLOCK = tl.constexpr(64)
BLOCK_DEPTH = tl.constexpr(16)
GENERAL_OPTIONS = {"num_warps": 8, "num_stages": 1, "maxnreg": 168}
# The weights' gradient sums over every position. Long sums are split until there are programs for two
# rounds, which also bounds the workspace.
GRADIENT_PROGRAMS = 256
MIN_ROWS_PER_SPLIT = 1024


@triton.jit
def store_tile(
    out: tl.tensor_descriptor, sequence: tl.tensor, row: tl.tensor, column: tl.tensor, tile: tl.tensor
) -> None:
    """Halve the tile until it is the size of the descriptor's block."""
    rows: tl.constexpr = tile.shape[0]
    columns: tl.constexpr = tile.shape[1]
    if rows > out.block_shape[1]:
        first, second = tile.reshape(2, rows // 2, columns).permute(1, 2, 0).split()
        store_tile(out, sequence, row, column, first)
        store_tile(out, sequence, row + rows // 2, column, second)
    elif columns > out.block_shape[2]:
        first, second = tile.reshape(rows, 2, columns // 2).permute(0, 2, 1).split()
        store_tile(out, sequence, row, column, first)
        store_tile(out, sequence, row, column + columns // 2, second)
    else:
        out.store([sequence, row, column], tile.reshape(1, rows, columns))


@triton.jit
def load_bias(bias: tl.tensor, column: tl.tensor, count: tl.constexpr, c_out: tl.constexpr) -> tl.tensor:
    # Columns past the end are never stored. They wrap, since a mask would make the thread wait here.
    return tl.load(bias + (column + tl.arange(0, count)[None, :]) % c_out)


@triton.jit
def zero_sums(rows: tl.constexpr, columns: tl.constexpr, transposed: tl.constexpr) -> tl.tensor:
    return tl.zeros((columns, rows) if transposed else (rows, columns), tl.float32)


@triton.jit
def add_product(sums: tl.tensor, x: tl.tensor, weight: tl.tensor, transposed: tl.constexpr) -> tl.tensor:
    # The tensor cores read shared memory in either order, so these transposes move nothing.
    return tl.dot(weight.T, x.T, sums) if transposed else tl.dot(x, weight, sums)


@triton.jit
def add_bias(sums: tl.tensor, bias: tl.tensor, transposed: tl.constexpr) -> tl.tensor:
    return (sums + bias.T).to(bias.dtype).T if transposed else (sums + bias).to(bias.dtype)


@triton.jit
def deep_tile(
    x: tl.tensor_descriptor,
    weights: tl.tuple,
    biases: tl.tuple,
    outs: tl.tuple,
    sequence: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    left: tl.tensor,
    dilation: tl.tensor,
    taps: tl.constexpr,
    c_in: tl.constexpr,
    narrow: tl.constexpr,
    transposed: tl.constexpr,
) -> None:
    """The pairs are for the tile's wide part and its narrow part, which share each load of x."""
    rows: tl.constexpr = x.block_shape[1]
    depth: tl.constexpr = x.block_shape[2]
    wide: tl.constexpr = weights[0].block_shape[1]
    wide_sums = zero_sums(rows, wide, transposed)
    if narrow:
        narrow_sums = zero_sums(rows, narrow, transposed)
    for step in range(taps * (c_in // depth)):
        # Taps change fastest: all but the first find x in L2, so DRAM's work is spread over the loop.
        tap, channel = step % taps, step // taps * depth
        inputs = x.load([sequence, row + tap * dilation - left, channel]).reshape(rows, depth)
        wide_weight = weights[0].load([tap * c_in + channel, column])
        if narrow:
            narrow_weight = weights[1].load([tap * c_in + channel, column + wide])
        wide_sums = add_product(wide_sums, inputs, wide_weight, transposed)
        if narrow:
            narrow_sums = add_product(narrow_sums, inputs, narrow_weight, transposed)
    if narrow:
        store_tile(outs[1], sequence, row, column + wide, add_bias(narrow_sums, biases[1], transposed))
    store_tile(outs[0], sequence, row, column, add_bias(wide_sums, biases[0], transposed))


@triton.jit(do_not_specialize=["tiles", "tiles_per_sequence", "left", "dilation"])
def conv_deep(
    x: tl.tensor_descriptor,
    wide_weight: tl.tensor_descriptor,
    narrow_weight: tl.tensor_descriptor,
    bias: tl.tensor,
    wide_out: tl.tensor_descriptor,
    narrow_out: tl.tensor_descriptor,
    tiles: tl.tensor,
    tiles_per_sequence: tl.tensor,
    left: tl.tensor,
    dilation: tl.tensor,
    taps: tl.constexpr,
    c_in: tl.constexpr,
    c_out: tl.constexpr,
    narrow: tl.constexpr,
    transposed: tl.constexpr,
    persistent: tl.constexpr,
) -> None:
    rows: tl.constexpr = x.block_shape[1]
    wide: tl.constexpr = wide_weight.block_shape[1]
    across: tl.constexpr = (c_out + wide + narrow - 1) // (wide + narrow)
    # Neighbouring programs share rows of x. Each keeps its columns, and so fetches its bias once, early.
    first, column = tl.program_id(0) // across, tl.program_id(0) % across * (wide + narrow)
    biases = load_bias(bias, column, wide, c_out), load_bias(bias, column + wide, narrow or 1, c_out)
    operands = x, (wide_weight, narrow_weight), biases, (wide_out, narrow_out)
    if persistent:
        for tile in tl.range(first, tiles, tl.num_programs(0) // across, flatten=True):
            sequence, row = tile // tiles_per_sequence, tile % tiles_per_sequence * rows
            deep_tile(*operands, sequence, row, column, left, dilation, taps, c_in, narrow, transposed)
    else:  # Outside a loop, the output can reuse the operands' shared memory.
        sequence, row = first // tiles_per_sequence, first % tiles_per_sequence * rows
        deep_tile(*operands, sequence, row, column, left, dilation, taps, c_in, narrow, transposed)


@triton.jit
def load_weight_and_bias(
    weight: tl.tensor,
    bias: tl.tensor,
    column: tl.tensor,
    count: tl.constexpr,
    depth: tl.constexpr,
    window: tl.constexpr,
    c_out: tl.constexpr,
) -> tl.tensor:
    """Columns of the weights as a matrix, with the bias as its next row and zeros below."""
    lanes, columns = tl.arange(0, depth)[:, None], column + tl.arange(0, count)[None, :]
    row_starts = tl.where(lanes < window, weight + lanes * c_out, bias)
    return tl.load(row_starts + columns, mask=(lanes <= window) & (columns < c_out), other=0.0)


@triton.jit(do_not_specialize=["tiles", "tiles_per_sequence", "length", "left"])
def conv_shallow(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    wide_out: tl.tensor_descriptor,
    narrow_out: tl.tensor_descriptor,
    tiles: tl.tensor,
    tiles_per_sequence: tl.tensor,
    length: tl.tensor,
    left: tl.tensor,
    taps: tl.constexpr,
    c_in: tl.constexpr,
    c_out: tl.constexpr,
    rows: tl.constexpr,
    wide: tl.constexpr,
    narrow: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    window: tl.constexpr = taps * c_in
    across: tl.constexpr = (c_out + wide + narrow - 1) // (wide + narrow)
    first, column = tl.program_id(0) // across, tl.program_id(0) % across * (wide + narrow)
    wide_weight = load_weight_and_bias(weight, bias, column, wide, depth, window, c_out)
    if narrow:
        narrow_weight = load_weight_and_bias(weight, bias, column + wide, narrow, depth, window, c_out)
    lanes = tl.arange(0, depth)[None, :]
    for tile in tl.range(first, tiles, tl.num_programs(0) // across):
        sequence, row = tile // tiles_per_sequence, tile % tiles_per_sequence * rows
        # Windows start 8 bytes apart and the copy engine needs 16, so threads load them, mostly from L1.
        offsets = (row - left + tl.arange(0, rows)[:, None]) * c_in + lanes
        inside = (offsets >= 0) & (offsets < length * c_in) & (lanes < window)
        inputs = tl.load(x + sequence.to(tl.int64) * length * c_in + offsets, mask=inside, other=0.0)
        # A one in the first spare lane makes the product add the bias, which then needs no registers.
        inputs = tl.where(lanes == window, 1.0, inputs).to(inputs.dtype)
        if narrow:
            narrow_tile = tl.dot(inputs, narrow_weight).to(inputs.dtype)
            store_tile(narrow_out, sequence, row, column + wide, narrow_tile)
        store_tile(wide_out, sequence, row, column, tl.dot(inputs, wide_weight).to(inputs.dtype))


@triton.jit
def add_exact_product(sums: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # Triton's default would round float32 operands to ten bits (TF32).
    return tl.dot(a, b, sums, input_precision="ieee", out_dtype=sums.dtype)


@triton.jit(do_not_specialize=range(16))
def conv_general(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    all_rows: tl.tensor,
    length: tl.tensor,
    out_length: tl.tensor,
    taps: tl.tensor,
    c_in: tl.tensor,
    c_out: tl.tensor,
    weight_in_stride: tl.tensor,
    weight_out_stride: tl.tensor,
    left: tl.tensor,
    dilation: tl.tensor,
    stride: tl.tensor,
    spacing: tl.tensor,
) -> None:
    """The convolution of an x whose rows stand `spacing` apart, with zeros between them."""
    across = tl.cdiv(c_out, BLOCK)
    rows = (tl.program_id(0) // across).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)[None, :]
    sums = tl.zeros((BLOCK, BLOCK), tl.float64 if x.dtype.element_ty == tl.float64 else tl.float32)
    first_row, spaced = rows // out_length * length, rows % out_length * stride - left
    for _ in range(taps):
        position = spaced // spacing
        inside = (rows < all_rows) & (spaced >= 0) & (position * spacing == spaced) & (position < length)
        for channel in range(0, c_in, BLOCK_DEPTH):
            lanes = channel + tl.arange(0, BLOCK_DEPTH)
            x_offsets = (first_row + position) * c_in + lanes[None, :]
            inputs = tl.load(x + x_offsets, mask=inside & (lanes[None, :] < c_in), other=0.0)
            weight_offsets = lanes[:, None] * weight_in_stride + columns * weight_out_stride
            matrix = tl.load(
                weight + weight_offsets, mask=(lanes[:, None] < c_in) & (columns < c_out), other=0.0
            )
            sums = add_exact_product(sums, inputs, matrix)
        spaced += dilation
        weight += c_in * c_out
    sums += tl.load(bias + columns, mask=columns < c_out, other=0.0)
    tl.store(out + rows * c_out + columns, sums, mask=(rows < all_rows) & (columns < c_out))


@triton.jit(do_not_specialize=range(13))
def conv_parameter_gradients(
    x: tl.tensor,
    cotangent: tl.tensor,
    weight_sums: tl.tensor,
    bias_sums: tl.tensor,
    all_rows: tl.tensor,
    length: tl.tensor,
    out_length: tl.tensor,
    taps: tl.tensor,
    c_in: tl.tensor,
    c_out: tl.tensor,
    left: tl.tensor,
    dilation: tl.tensor,
    stride: tl.tensor,
) -> None:
    """One block of one tap, summed over one split of the positions. No atomics, so results repeat."""
    across = tl.cdiv(c_out, BLOCK)
    tap, block = (tl.program_id(0) % taps).to(tl.int64), tl.program_id(0) // taps
    split = tl.program_id(1).to(tl.int64)
    channels = block // across * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = block % across * BLOCK + tl.arange(0, BLOCK)[None, :]
    sums = tl.zeros((BLOCK, BLOCK), weight_sums.dtype.element_ty)
    cotangent_sums = tl.zeros((BLOCK_DEPTH, BLOCK), sums.dtype)
    for row in range(split * BLOCK_DEPTH, all_rows, tl.num_programs(1) * BLOCK_DEPTH):
        rows = row + tl.arange(0, BLOCK_DEPTH).to(tl.int64)
        position = rows % out_length * stride + tap * dilation - left
        inside = (rows < all_rows) & (position >= 0) & (position < length)
        x_offsets = (rows // out_length * length + position)[None, :] * c_in + channels
        inputs = tl.load(x + x_offsets, mask=inside[None, :] & (channels < c_in), other=0.0)
        present = (rows[:, None] < all_rows) & (columns < c_out)
        cotangents = tl.load(cotangent + rows[:, None] * c_out + columns, mask=present, other=0.0)
        sums = add_exact_product(sums, inputs, cotangents)
        cotangent_sums += cotangents
    offsets = ((split * taps + tap) * c_in + channels) * c_out + columns
    tl.store(weight_sums + offsets, sums, mask=(channels < c_in) & (columns < c_out))
    if tap == 0 and block < across:
        total = tl.sum(cotangent_sums, 0, keep_dims=True)
        tl.store(bias_sums + split * c_out + columns, total, mask=columns < c_out)


def launch_tiled(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    out: torch.Tensor,
    left: int,
    dilation: int,
    tiling: Tiling,
) -> None:
    (batch, length, _), (taps, c_in, c_out) = x.shape, weight.shape
    rows, wide, narrow, depth = tiling[:4]
    tiles_per_sequence = triton.cdiv(out.size(1), rows)
    tiles = batch * tiles_per_sequence
    across = triton.cdiv(c_out, wide + narrow)
    # The interpreter has no SMs; with one, its programs loop as a GPU's do.
    sms = torch.cuda.get_device_properties(x.device).multi_processor_count if x.is_cuda else 1
    down = min(tiles, max(1, sms * tiling.programs_per_sm // across)) if tiling.programs_per_sm else tiles
    # Cut along the longer side, where each thread holds some of every piece.
    piece = [1, rows // tiling.pieces, wide] if rows > wide else [1, rows, wide // tiling.pieces]
    outs = [TensorDescriptor.from_tensor(out, block) for block in (piece, [1, rows, narrow or wide])]
    sizes = {"tiles": tiles, "tiles_per_sequence": tiles_per_sequence, "left": left}
    sizes |= {"taps": taps, "c_in": c_in, "c_out": c_out, "narrow": narrow}
    sizes |= {"num_warps": tiling.warps, "num_stages": tiling.stages}
    grid = (down * across,)
    if c_in % depth:
        conv_shallow[grid](x, weight, bias, *outs, length=length, rows=rows, wide=wide, depth=depth, **sizes)
        return
    # Three dimensions, so that a tile which overhangs its sequence reads zeros and not the next one.
    inputs = TensorDescriptor.from_tensor(x, [1, rows, depth])
    matrix = weight.view(taps * c_in, c_out)
    weights = [TensorDescriptor.from_tensor(matrix, [depth, width]) for width in (wide, narrow or wide)]
    form = {"transposed": tiling.transposed, "persistent": tiling.programs_per_sm > 0}
    conv_deep[grid](inputs, *weights, bias, *outs, dilation=dilation, **form, **sizes)


def launch_general(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    out: torch.Tensor,
    left: int,
    dilation: int,
    stride: int,
    spacing: int,
) -> None:
    all_rows = out.size(0) * out.size(1)
    grid = (triton.cdiv(all_rows, BLOCK.value) * triton.cdiv(out.size(2), BLOCK.value),)
    sizes = all_rows, x.size(1), out.size(1), *weight.shape, *weight.stride()[1:]
    conv_general[grid](x, weight, bias, out, *sizes, left, dilation, stride, spacing, **GENERAL_OPTIONS)


def find_tiling(
    x: torch.Tensor, weight: torch.Tensor, padding: tuple[int, int], dilation: int, stride: int
) -> Tiling | None:
    """None where only the general kernel applies."""
    taps, c_in, c_out = weight.shape
    tiling = TILINGS.get((taps, c_in, c_out), UNTUNED)
    # The copy engine wants rows aligned to 16 bytes, and 32-bit coordinates.
    aligned = c_out % 8 == 0 and x.data_ptr() % 16 == 0 and weight.data_ptr() % 16 == 0
    addressable = x.numel() > 0 and (x.size(1) + sum(padding) + tiling.rows) * c_in < 2**31
    deep = c_in % tiling.depth == 0
    shallow = c_in % 4 == 0 and dilation == 1 and taps * c_in < tiling.depth
    usable = x.dtype == torch.bfloat16 and stride == 1 and aligned and addressable and (deep or shallow)
    return tiling if usable else None


def parameter_gradients(
    x: torch.Tensor, weight: torch.Tensor, cotangent: torch.Tensor, left: int, dilation: int, stride: int
) -> tuple[torch.Tensor, torch.Tensor]:
    taps, c_in, c_out = weight.shape
    all_rows = cotangent.size(0) * cotangent.size(1)
    blocks = taps * triton.cdiv(c_in, BLOCK.value) * triton.cdiv(c_out, BLOCK.value)
    splits = max(1, min(GRADIENT_PROGRAMS // blocks, all_rows // MIN_ROWS_PER_SPLIT))
    exact = torch.promote_types(x.dtype, torch.float32)
    weight_sums = x.new_empty((splits, taps, c_in, c_out), dtype=exact)
    bias_sums = x.new_empty((splits, c_out), dtype=exact)
    sizes = all_rows, x.size(1), cotangent.size(1), taps, c_in, c_out
    conv_parameter_gradients[blocks, splits](
        x, cotangent, weight_sums, bias_sums, *sizes, left, dilation, stride, **GENERAL_OPTIONS
    )
    return weight_sums.sum(0).to(x.dtype), bias_sums.sum(0).to(x.dtype)


class DilatedConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor,
        padding: tuple[int, int],
        dilation: int,
        stride: int,
    ) -> torch.Tensor:
        left = padding[0]
        ctx.save_for_backward(x, weight)
        ctx.geometry = left, dilation, stride
        span = dilation * (weight.size(0) - 1) + 1
        out_length = max(0, (x.size(1) + sum(padding) - span) // stride + 1)
        out = x.new_empty((x.size(0), out_length, weight.size(2)))
        if out.numel() == 0:
            return out
        if tiling := find_tiling(x, weight, padding, dilation, stride):
            launch_tiled(x, weight, bias, out, left, dilation, tiling)
        else:
            launch_general(x, weight, bias, out, left, dilation, stride, spacing=1)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        left, dilation, stride = ctx.geometry
        cotangent = cotangent.contiguous()
        # Row p of x met output t through tap k where t * stride = p + left - k * dilation. That is a
        # convolution of the cotangent, spaced out by the stride, with the taps stepping backwards.
        x_gradient, no_bias = torch.empty_like(x), x.new_zeros(x.size(2))
        launch_general(cotangent, weight.mT, no_bias, x_gradient, -left, -dilation, stride=1, spacing=stride)
        return (
            x_gradient,
            *parameter_gradients(x, weight, cotangent, left, dilation, stride),
            None,
            None,
            None,
        )


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor, torch.Tensor, tuple[int, int], int, int]) -> Any:
    x, weight, bias, padding, dilation, stride = data
    return DilatedConv.apply(
        x.contiguous(), weight.contiguous(), bias.contiguous(), padding, dilation, stride
    )
