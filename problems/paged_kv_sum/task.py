import torch

input_t = tuple[torch.Tensor, torch.Tensor, torch.Tensor, int]
"""pool[P, page_len, F], table[rows, cols], lens[B] and start.

The pool is float32 or bfloat16, with any strides. The table and the lengths are contiguous int32.
"""
output_t = torch.Tensor
"""out[B, F], float32."""
