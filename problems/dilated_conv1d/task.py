import torch

input_t = tuple[torch.Tensor, torch.Tensor, torch.Tensor, list[int] | tuple[int, int], int, int]
"""x[B, L, Cin], weight[K, Cin, Cout], bias[Cout], padding (left, right), dilation and stride.

The tensors are contiguous, and all float64, all float32 or all bfloat16.
"""
output_t = torch.Tensor
"""y[B, Lout, Cout] in the inputs' dtype, differentiable with respect to x, weight and bias."""
