import torch

# fmt: off
MASK = [
    1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1, 0, 1, 0, 1, 1, 0, 1, 1, 0,
    1, 0, 1, 1, 1, 0, 1, 0, 1, 1, 0, 1, 1, 0, 1, 0, 1, 1, 0, 1, 0, 1,
]
# fmt: on
"""Column j is copied from row 0 where MASK[j] is 1."""

input_t = tuple[torch.Tensor]
"""x[B, 44]: contiguous float32."""
output_t = torch.Tensor
"""out[B, 44], float32."""
