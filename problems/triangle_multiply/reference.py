import torch
import torch.nn.functional as F
from task import EPSILON
from torch import Tensor


def reference(
    x: Tensor,
    mask: Tensor,
    in_weight: Tensor,
    in_bias: Tensor,
    projections: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    output: Tensor,
) -> Tensor:
    z = F.layer_norm(x, in_weight.shape, in_weight, in_bias, EPSILON)
    left, right, left_gate, right_gate, out_gate = (z @ it.T for it in projections)
    # The largest case has gigabytes in each of these.
    del z
    left, right = (
        it * gate.sigmoid() * mask[..., None] for it, gate in ((left, left_gate), (right, right_gate))
    )
    del left_gate, right_gate
    mixed = torch.einsum("bikh,bjkh->bijh", left, right)
    del left, right
    return (
        F.layer_norm(mixed, out_weight.shape, out_weight, out_bias, EPSILON) * out_gate.sigmoid()
    ) @ output.T


def bytes_read(*inputs: Tensor) -> int:
    return sum(it.nbytes for it in inputs)


def bytes_written(x: Tensor, *rest: Tensor) -> int:
    return x.nbytes


def flops(x: Tensor, mask: Tensor, *weights: Tensor) -> int:
    """Each pair has six products with a matrix of D * H, and a sum of N terms in each of H channels."""
    width, channels = weights[-1].shape
    return 2 * mask.numel() * channels * (6 * width + x.size(1))
