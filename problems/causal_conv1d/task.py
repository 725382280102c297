import torch

input_t = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""x[B, D, S], weight[D, W] and bias[D]: contiguous float32."""
output_t = torch.Tensor
"""out[B, D, S], float32."""
