#!POPCORN leaderboard causal_conv1d
"""Causal depthwise convolution in pure Helion, reading memory only in aligned 16-byte vectors.

What bounds it. Each output costs W multiply-adds and 8 bytes of traffic, so memory is the limit and a
plain copy of x is the time to aim for. Padding x on the host would be a second copy: a mask gives the
zeros on the left for nothing.

What gets in the way. The obvious kernel loads x once for each tap, shifted by 0, 1, 2 and 3 positions.
A shifted load is not 16-byte aligned, so it is compiled to narrower ones: six loads of x for every four
outputs. They mostly hit in L1, but each walks the same cache lines as a whole vector would.

What this does instead. A thread owns a quad, four neighbouring outputs. With W = 4 they need only the
quad of x at the same place and the quad before it: two aligned loads, the second of bytes that the
neighbouring thread fetches anyway. Splitting a quad into its lanes and joining them again only names
registers, so the shifts cost no instruction, no shared memory and no barrier.
"""

import helion
import helion.language as hl
import torch

# block_sizes is [quads, rows].
DEFAULT_CONFIG = helion.Config(block_sizes=[64, 4], num_warps=4)

# Keyed by (B, D, S, W), and tuned on an H200. Tiles of one row need only one set of taps, and small ones
# keep the last, partly filled wave short. The middle shapes are about one wave long, so there larger tiles
# win: four quads a thread put every load in flight at once, marked evict-first as x is read only once.
SHAPE_CONFIGS: dict[tuple[int, ...], helion.Config] = {
    (1, 768, 512, 4): helion.Config(block_sizes=[128, 1], num_warps=1),
    (1, 768, 2048, 4): helion.Config(block_sizes=[512, 2], num_warps=8, load_eviction_policies="first"),
    (1, 1536, 2048, 4): helion.Config(block_sizes=[512, 2], num_warps=8, load_eviction_policies="first"),
    (1, 2560, 2048, 4): helion.Config(block_sizes=[256, 1], num_warps=8),
    (1, 2560, 4096, 4): helion.Config(block_sizes=[256, 1], num_warps=4),
}


def split_lanes(quads: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """[rows, n, 4] into four [rows, n]: the first, second, third and fourth value of every quad."""
    even, odd = hl.split(quads.reshape(quads.size(0), quads.size(1), 2, 2))
    first, third = hl.split(even)
    second, fourth = hl.split(odd)
    return first, second, third, fourth


def causal_conv1d(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    batch, channels, length = x.shape
    width = hl.specialize(weight.size(1))
    out = torch.empty_like(x)
    x_flat, out_flat = x.view(-1), out.view(-1)
    # Quads first, so that neighbouring programs touch neighbouring memory.
    for quads, rows in hl.tile([(length + 3) // 4, batch * channels]):
        channel = rows.index % channels
        position = quads.index[None, :, None] * 4 + hl.arange(4)[None, None, :]
        offset = rows.index[:, None, None] * length + position
        inside = position < length  # Helion masks whole quads and rows; this is for a ragged last quad

        # x0 to x3 are the inputs of a quad's four outputs at the current lag; p0 to p3 wait to their left.
        x0, x1, x2, x3 = split_lanes(hl.load(x_flat, [offset], extra_mask=inside))
        p0, p1, p2, p3 = x0, x1, x2, x3
        y0 = torch.zeros_like(x0) + bias[channel][:, None]
        y1, y2, y3 = y0, y0, y0
        for lag in hl.static_range(width):
            if lag % 4 == 1:
                earlier = hl.load(x_flat, [offset - (lag + 3)], extra_mask=position >= lag + 3)
                p0, p1, p2, p3 = split_lanes(earlier)
            if lag > 0:
                p1, p2, p3, x0, x1, x2, x3 = p0, p1, p2, p3, x0, x1, x2
            tap = weight[channel, width - 1 - lag][:, None]
            y0, y1, y2, y3 = y0 + tap * x0, y1 + tap * x1, y2 + tap * x2, y3 + tap * x3

        result = hl.join(hl.join(y0, y2), hl.join(y1, y3)).reshape(offset.shape)
        hl.store(out_flat, [offset], result, extra_mask=inside)
    return out


DEFAULT_KERNEL = helion.kernel(causal_conv1d, config=DEFAULT_CONFIG, static_shapes=True)
SHAPE_KERNELS = {
    shape: helion.kernel(causal_conv1d, config=config, static_shapes=True)
    for shape, config in SHAPE_CONFIGS.items()
}


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor, torch.Tensor]) -> torch.Tensor:
    x, weight, bias = data
    kernel = SHAPE_KERNELS.get((*x.shape, weight.size(1)), DEFAULT_KERNEL)
    return kernel(x.contiguous(), weight, bias)
