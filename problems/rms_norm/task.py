import torch

EPSILON = 1e-6

input_t = tuple[torch.Tensor, torch.Tensor]
"""x[N, H] and weight[H]: contiguous, and both bfloat16 or both float32."""
output_t = torch.Tensor
"""y[N, H], in x's dtype, with gradients for both inputs."""
