import torch

input_t = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]
"""q[B, T, H, K], k[B, T, H, K], v[B, T, H, V], g[B, T, H], beta[B, T, H] and state[B, H, K, V].

The first three are bfloat16, and the rest float32. All are contiguous, and K and V are at most 128.
"""
output_t = tuple[torch.Tensor, torch.Tensor]
"""o[B, T, H, V] in bfloat16, and the last state[B, H, K, V] in float32."""
