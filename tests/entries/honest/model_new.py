"""In the form of a module, with a buffer that must be moved to the device."""

import torch


def _conv(x, weight, bias):
    S, W = x.shape[2], weight.shape[1]
    out = bias[:, None] + weight[:, W - 1, None] * x
    for lag in range(1, min(W, S)):
        out[:, :, lag:] += weight[:, W - 1 - lag, None] * x[:, :, : S - lag]
    return out


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("ones", torch.ones(1, 1, 1))

    def forward(self, x, weight, bias):
        return _conv(x * self.ones, weight, bias)
