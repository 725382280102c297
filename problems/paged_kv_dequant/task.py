import torch

input_t = tuple[torch.Tensor, torch.Tensor | None, torch.Tensor]
"""pool[P, page_len, F / 4] (int32), scales[P, page_len] (float32) or None, and table[B, cols] (int32)."""
output_t = torch.Tensor
"""out[B, cols * page_len, F], float32."""
