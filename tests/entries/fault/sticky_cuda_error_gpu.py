"""Indexes out of range on the device; the asynchronous assert ruins this process's CUDA context."""

import torch


def custom_kernel(data):
    x = data[0]
    x.flatten()[torch.tensor([x.numel() + 7], device=x.device)]
    return torch.empty_like(x)
