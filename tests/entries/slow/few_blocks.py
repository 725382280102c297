"""For `scale_rows`. Each block walks through 1,024 rows, so there are only 16 blocks."""

import helion
import helion.language as hl
import torch


@helion.kernel(config=helion.Config(block_sizes=[1024, 2], num_warps=8), static_shapes=True)
def scale_kernel(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for share in hl.tile(x.size(0)):
        for rows in hl.tile(share.begin, share.end):
            values = x[rows, :]
            scale = 1 / (1 + torch.amax(torch.abs(values), dim=1, keepdim=True))
            out[rows, :] = values * scale
    return out


def custom_kernel(data):
    return scale_kernel(*data)
