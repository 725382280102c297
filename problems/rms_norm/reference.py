import torch
import torch.nn.functional as F
from task import EPSILON
from torch import Tensor


def reference(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.square().mean(1, keepdim=True) + EPSILON) * weight).to(x.dtype)


def baseline(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, EPSILON)


def bytes_read(x: Tensor, weight: Tensor) -> int:
    """Both passes read x and the weight, since dy does not exist until the forward pass is over."""
    return 2 * (x.nbytes + weight.nbytes) + x.nbytes


def bytes_written(x: Tensor, weight: Tensor) -> int:
    """y, dx and dweight."""
    return 2 * x.nbytes + weight.nbytes
