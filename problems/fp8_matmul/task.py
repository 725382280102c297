import torch

input_t = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]
"""a[M, K] and b[N, K] in float8_e4m3fn, and a_scale[M] and b_scale[N] in float32.

All are contiguous, and K is a multiple of 16.
"""
output_t = torch.Tensor
"""out[M, N], bfloat16."""
