import torch

input_t = tuple[torch.Tensor, int]
"""x[B, V], contiguous float32 with no NaN, and k from 1 to V."""
output_t = tuple[torch.Tensor, torch.Tensor]
"""values[B, k], float32 and descending, and indices[B, k], int64."""
