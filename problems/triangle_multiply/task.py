import torch

EPSILON = 1e-5

input_t = tuple[torch.Tensor, ...]
"""x[B, N, N, D], mask[B, N, N], in_weight[D], in_bias[D], projections[5, H, D], out_weight[H], out_bias[H]
and output[D, H].

All are float32 and contiguous. D is at most 384, and H at most 128.
"""
output_t = torch.Tensor
"""result[B, N, N, D], float32."""
