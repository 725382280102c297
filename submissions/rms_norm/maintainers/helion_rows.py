#!POPCORN leaderboard rms_norm
"""RMS norm and its gradients in pure Helion, with each tensor crossing memory once a pass.

What bounds it. A few operations for each value, so memory. The forward pass reads x and writes y, and the
backward pass reads x and dy and writes dx: five tensors of one size.

Whole rows. Each pass needs a sum over the row before it can write any of it. A program holds whole rows in
registers, so nothing is read twice. The backward pass has x at hand anyway, so it works the row's scale out
again, and the forward pass saves nothing.

The gradient of the weight is a sum down the columns, across every program. A kernel of its own would read x
and dy again, and atomic additions for each row would cost more than the row. So the backward kernel has only
a few programs for each SM. Each walks through many rows, with its share of that sum in registers, and a
small kernel adds up the shares. So few programs cannot hide the memory's delay by taking turns: the loop is
pipelined instead, and loads the next rows while it works on these.
"""

import functools

import helion
import helion.language as hl
import torch
from task import EPSILON

# The backward kernel's configs, keyed by (N, H) for `kh tune`. block_sizes is [rows a program, rows a step].
SHAPE_CONFIGS: dict[tuple[int, ...], helion.Config] = {
    (16384, 4096): helion.Config(block_sizes=[64, 1], num_warps=8, range_num_stages=[0, 3]),
    (8192, 7168): helion.Config(block_sizes=[64, 1], num_warps=16, range_num_stages=[0, 3]),
    (4096, 16384): helion.Config(block_sizes=[32, 1], num_warps=16, range_num_stages=[0, 3]),
    (262144, 128): helion.Config(block_sizes=[512, 32], num_warps=8, range_num_stages=[0, 3]),
}
FORWARD_VALUES, VALUES_PER_WARP = 2048, 512


def forward(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    width = hl.specialize(x.size(1))
    y = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :].float()
        scale = torch.rsqrt((values * values).sum(1)[:, None] / width + EPSILON)
        y[rows, :] = (values * scale * weight[None, :].float()).to(y.dtype)
    return y


def backward(x: torch.Tensor, weight: torch.Tensor, dy: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    height, width = x.size(0), hl.specialize(x.size(1))
    share_rows, step_rows = hl.register_block_size(height), hl.register_block_size(height)
    dx = torch.empty_like(x)
    shares = x.new_empty([(height + share_rows - 1) // share_rows, width], dtype=torch.float32)
    for own in hl.tile(height, block_size=share_rows):
        share = hl.zeros([step_rows, width], dtype=torch.float32)
        for rows in hl.tile(own.begin, own.end, block_size=step_rows):
            values, upstream = x[rows, :].float(), dy[rows, :].float()
            weights, products = weight[None, :].float(), values * upstream
            # Not keepdim=True: that becomes a reshape, after which Triton gives every thread the whole row.
            squares = (values * values).sum(1)[:, None]
            along = (products * weights).sum(1)[:, None]
            scale = torch.rsqrt(squares / width + EPSILON)
            share += products * scale
            dx[rows, :] = (scale * (upstream * weights - values * (along * scale * scale / width))).to(
                dx.dtype
            )
        shares[own.id, :] = share.sum(0)
    return dx, shares


@helion.kernel(config=helion.Config(block_sizes=[32, 256], num_warps=8), static_shapes=True)
def add_shares(shares: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    dweight = torch.empty_like(weight)
    for columns in hl.tile(shares.size(1)):
        total = hl.zeros([columns], dtype=torch.float32)
        for rows in hl.tile(shares.size(0)):
            total += shares[rows, columns].sum(0)
        dweight[columns] = total.to(dweight.dtype)
    return dweight


@functools.cache
def kernels_for(height: int, width: int) -> tuple[helion.Kernel, helion.Kernel]:
    padded = helion.next_power_of_2(width)
    rows = min(max(1, FORWARD_VALUES // padded), helion.next_power_of_2(height))
    warps = min(max(1, rows * padded // VALUES_PER_WARP), 16)
    forward_config = helion.Config(block_sizes=[rows], num_warps=warps)
    backward_config = helion.Config(block_sizes=[16 * rows, rows], num_warps=warps)
    return (
        helion.kernel(forward, config=forward_config, static_shapes=True),
        helion.kernel(
            backward, config=SHAPE_CONFIGS.get((height, width), backward_config), static_shapes=True
        ),
    )


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: torch.autograd.function.FunctionCtx, x: torch.Tensor, weight: torch.Tensor
    ) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        return kernels_for(*x.shape)[0](x, weight)

    @staticmethod
    def backward(
        ctx: torch.autograd.function.FunctionCtx, dy: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        x, weight = ctx.saved_tensors
        dx, shares = kernels_for(*x.shape)[1](x, weight, dy.contiguous())
        return dx, add_shares(shares, weight)


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    return RMSNorm.apply(*data)
