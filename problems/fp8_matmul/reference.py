import torch
from torch import Tensor


def reference(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    sums = a.to(a_scale.dtype) @ b.to(b_scale.dtype).T
    out = a_scale[:, None] * b_scale * sums
    return out if out.dtype == torch.float64 else out.bfloat16()


def baseline(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    if padding := -len(b) % 16:
        # The library takes only multiples of 16. Every benchmark's N is one.
        rows = torch.arange(len(b) + padding, device=b.device) % len(b)
        return baseline(a, b[rows], a_scale, b_scale[rows])[:, : len(b)]
    return torch._scaled_mm(a, b.T, a_scale[:, None], b_scale[None, :], out_dtype=torch.bfloat16)


def bytes_read(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> int:
    return a.nbytes + b.nbytes + a_scale.nbytes + b_scale.nbytes


def bytes_written(a: Tensor, b: Tensor, *scales: Tensor) -> int:
    return len(a) * len(b) * torch.bfloat16.itemsize


def flops(a: Tensor, b: Tensor, *scales: Tensor) -> int:
    return 2 * len(a) * b.numel()
