import torch
import torch.nn.functional as F


def reference(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    channels, width = weight.shape
    return F.conv1d(F.pad(x, (width - 1, 0)), weight[:, None], bias, groups=channels)


def bytes_moved(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> int:
    return 2 * x.nbytes + weight.nbytes + bias.nbytes


def flops(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> int:
    return 2 * x.numel() * weight.shape[1]
