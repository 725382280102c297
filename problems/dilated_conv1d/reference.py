from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def reference(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    padding: Sequence[int] = (0, 0),
    dilation: int = 1,
    stride: int = 1,
) -> Tensor:
    if x.is_cpu and x.dtype == torch.bfloat16:
        # On a CPU, conv1d's backward pass would round to bfloat16 after every tap.
        return reference(x.float(), weight.float(), bias.float(), padding, dilation, stride).bfloat16()
    left, right = padding
    length = _output_length(x, weight, padding, dilation, stride)
    if length == 0:
        # conv1d refuses to return nothing. One window, dropped below, keeps the result in the graph.
        right = dilation * (len(weight) - 1) + 1
    channels_first, both_sides = x.transpose(1, 2), min(left, right)
    if left != right:
        channels_first = F.pad(channels_first, (left - both_sides, right - both_sides))
    y = F.conv1d(channels_first, weight.permute(2, 1, 0), bias, stride, both_sides, dilation)
    return y.transpose(1, 2)[:, :length]


def bytes_moved(x: Tensor, weight: Tensor, bias: Tensor, *window: object) -> int:
    outputs = len(x) * _output_length(x, weight, *window) * len(bias)
    return x.nbytes + weight.nbytes + bias.nbytes + outputs * x.itemsize


def flops(x: Tensor, weight: Tensor, bias: Tensor, *window: object) -> int:
    return 2 * len(x) * _output_length(x, weight, *window) * weight.numel()


def _output_length(x: Tensor, weight: Tensor, padding: Sequence[int], dilation: int, stride: int) -> int:
    span = dilation * (len(weight) - 1) + 1
    return max(0, (x.shape[1] + sum(padding) - span) // stride + 1)
