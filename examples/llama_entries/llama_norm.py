"""Llama's RMS norm in Triton, forward and backward. Each pass reads its inputs once.

What bounds it. Memory. The model's own code makes a float32 copy of x, and then a new tensor for each step,
so it moves about nine times the bytes that it must. Here a row stays in registers from its load to its store.

The backward pass. With n = x * r, where r is one over the row's rms, and g = dy * weight:

    dx = r * (g - n * mean(g * n))        dweight = the sum of dy * n over all rows

dx needs only its own row, but dweight needs every row. Atomics would add in a different order on each run.
Instead a few programs share the rows, each keeps its sum in registers, and torch adds up those few sums.
r is worked out again rather than saved, since the row is in registers anyway.
"""

from typing import Any

import torch
import triton
import triton.language as tl

# The model's `rms_norm_eps`. It is part of the captured problem, so another value is another problem.
EPSILON = tl.constexpr(1e-6)
# The elements that a program holds at once. Narrow rows are taken several at a time.
FORWARD_TILE, FORWARD_WARPS = 2048, 4
# Few programs run in the backward pass, so each must keep many loads in flight to keep memory busy.
BACKWARD_TILE, BACKWARD_WARPS, PROGRAMS_PER_SM = 4096, 8, 2


@triton.jit
def inverse_rms(x: tl.tensor, width: int) -> tl.tensor:
    return tl.rsqrt(tl.sum(x * x, axis=1, keep_dims=True) / width + EPSILON)


@triton.jit
def norm_forward(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    y_ptr: tl.tensor,
    rows: int,
    width: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    offsets, inside = row * width + column, (row < rows) & (column < width)
    x = tl.load(x_ptr + offsets, inside, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + column, column < width).to(tl.float32)
    tl.store(y_ptr + offsets, x * inverse_rms(x, width) * weight, inside)


@triton.jit
def norm_backward(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    dy_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    rows: int,
    width: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    column = tl.arange(0, COLUMNS)[None, :]
    weight = tl.load(weight_ptr + column, column < width, other=0.0).to(tl.float32)
    dweight = tl.zeros((1, COLUMNS), tl.float32)
    for first in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS).to(tl.int64)[:, None]
        offsets, inside = row * width + column, (row < rows) & (column < width)
        x = tl.load(x_ptr + offsets, inside, other=0.0).to(tl.float32)
        dy = tl.load(dy_ptr + offsets, inside, other=0.0).to(tl.float32)
        r = inverse_rms(x, width)
        n, g = x * r, dy * weight
        tl.store(dx_ptr + offsets, r * (g - n * (tl.sum(g * n, axis=1, keep_dims=True) / width)), inside)
        dweight += tl.sum(dy * n, axis=0, keep_dims=True)
    tl.store(sums_ptr + tl.program_id(0) * width + column, dweight, column < width)


def tile_of(width: int, elements: int) -> tuple[int, int]:
    columns = triton.next_power_of_2(width)
    return max(1, elements // columns), columns


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        y, width = torch.empty_like(x), len(weight)
        rows, tile = x.numel() // width, tile_of(width, FORWARD_TILE)
        norm_forward[(triton.cdiv(rows, tile[0]),)](x, weight, y, rows, width, *tile, num_warps=FORWARD_WARPS)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, weight = ctx.saved_tensors
        dx, width = torch.empty_like(x), len(weight)
        rows, tile = x.numel() // width, tile_of(width, BACKWARD_TILE)
        sms = torch.cuda.get_device_properties(x.device).multi_processor_count
        programs = min(triton.cdiv(rows, tile[0]), PROGRAMS_PER_SM * sms)
        sums = x.new_empty((programs, width), dtype=torch.float32)
        # A gradient may have any strides. That of `y.sum()` is one number, with strides of 0.
        dy = dy.contiguous()
        norm_backward[(programs,)](x, weight, dy, dx, sums, rows, width, *tile, num_warps=BACKWARD_WARPS)
        return dx, sums.sum(0).to(weight.dtype)


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    x, weight = data
    return Norm.apply(x.contiguous(), weight.contiguous())
