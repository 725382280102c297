import torch

input_t = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]
"""q[B, Hq, D], k_pool[P, page_len, Hkv, D], v_pool[P, page_len, Hkv, D], table[B, cols] and lens[B].

The first three are bfloat16 or float32, and the last two int32. All are contiguous.
"""
output_t = torch.Tensor
"""out[B, Hq, D], in q's dtype."""
