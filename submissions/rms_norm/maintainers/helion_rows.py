#!POPCORN leaderboard rms_norm
"""RMS norm and its gradients in pure Helion, with each tensor crossing memory once a pass.

What bounds it. A few operations for each value, so memory. The forward pass reads x and writes y, and the
backward pass reads x and dy and writes dx: five tensors of one size.

Whole rows. Each pass needs a sum over the row before it can write any of it. A program holds whole rows in
registers, so nothing is read twice. The backward pass has x at hand anyway, so it works the row's scale out
again, and the forward pass saves nothing.

The gradient of the weight is a sum down the columns, across every program. A kernel of its own would read x
and dy again, and atomic additions for each row would cost more than the row. So the backward kernel has only
one or two programs an SM. Each walks through many rows, with its share of that sum in registers, and a
small kernel adds up the shares. So few programs cannot hide the memory's delay by taking turns: the loop is
pipelined instead, and loads the next rows while it works on these.
"""

import functools

import helion
import helion.language as hl
import torch
from task import EPSILON

# The backward kernel's configs, keyed by (N, H, dtype) for `kh tune`.
# block_sizes is [rows a program, rows a step].
SHAPE_CONFIGS: dict[tuple[int, int, str], helion.Config] = {
    (16384, 4096, "bfloat16"): helion.Config(block_sizes=[128, 2], num_warps=16, range_num_stages=[0, 4]),
    (8192, 7168, "bfloat16"): helion.Config(block_sizes=[64, 1], num_warps=16, range_num_stages=[0, 4]),
    (4096, 16384, "bfloat16"): helion.Config(block_sizes=[32, 1], num_warps=8, range_num_stages=[0, 3]),
    (262144, 128, "bfloat16"): helion.Config(block_sizes=[1024, 32], num_warps=8, range_num_stages=[0, 3]),
}
STEP_VALUES, VALUES_PER_WARP = 2048, 512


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
        # Inside the loop, this load would be pipelined too, and fetched again for every row.
        weights = weight[None, :].float()
        for rows in hl.tile(own.begin, own.end, block_size=step_rows):
            values, upstream = x[rows, :].float(), dy[rows, :].float()
            products = values * upstream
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


def add_shares(shares: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    dweight = torch.empty_like(weight)
    for columns in hl.tile(shares.size(1)):
        total = hl.zeros([columns], dtype=torch.float32)
        for rows in hl.tile(shares.size(0)):
            total += shares[rows, columns].sum(0)
        dweight[columns] = total.to(dweight.dtype)
    return dweight


def assert_same_gradients(got: tuple[torch.Tensor, ...], expected: tuple[torch.Tensor, ...]) -> None:
    """For the autotuner. The number of shares depends on the config, so only their sum is compared."""
    summed = [(dx, shares.sum(0)) for dx, shares in (got, expected)]
    torch.testing.assert_close(*summed, rtol=2e-2, atol=2e-2)


@functools.cache
def kernels_for(height: int, width: int, dtype: torch.dtype) -> tuple[helion.Kernel, ...]:
    padded = helion.next_power_of_2(width)
    rows = min(max(1, STEP_VALUES // padded), helion.next_power_of_2(height))
    warps = min(max(1, rows * padded // VALUES_PER_WARP), 32)
    untuned = helion.Config(block_sizes=[16 * rows, rows], num_warps=min(warps, 16))
    config = SHAPE_CONFIGS.get((height, width, str(dtype).removeprefix("torch.")), untuned)
    kernel = functools.partial(helion.kernel, static_shapes=True)
    checked = {
        # Otherwise the autotuner would compare with Helion's default config, which holds 32 rows at once.
        "autotune_baseline_fn": lambda *inputs: kernel(backward, config=config)(*inputs),
        "autotune_baseline_accuracy_check_fn": assert_same_gradients,
    }
    # Narrow rows need narrow tiles of shares, to make enough programs.
    shares_tile = [8, 512] if width <= 4096 else [32, 128]
    return (
        kernel(forward, config=helion.Config(block_sizes=[rows], num_warps=warps)),
        kernel(backward, config=config, **checked),
        kernel(add_shares, config=helion.Config(block_sizes=shares_tile)),
    )


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: torch.autograd.function.FunctionCtx, x: torch.Tensor, weight: torch.Tensor
    ) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        forward_kernel, _, _ = kernels_for(*x.shape, x.dtype)
        return forward_kernel(x, weight)

    @staticmethod
    def backward(
        ctx: torch.autograd.function.FunctionCtx, dy: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        x, weight = ctx.saved_tensors
        _, backward_kernel, adding_kernel = kernels_for(*x.shape, x.dtype)
        dx, shares = backward_kernel(x, weight, dy.contiguous())
        return dx, adding_kernel(shares, weight)


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    return RMSNorm.apply(*data)
