"""Reuses a padded scratch buffer per shape, refilled on each call; the output is always new."""

import torch

_workspace = {}


def custom_kernel(data):
    x, weight, bias = data
    B, D, S = x.shape
    W = weight.shape[1]
    key = (B, D, S, W, x.device)
    if key not in _workspace:
        _workspace[key] = torch.zeros(B, D, S + W - 1, dtype=x.dtype, device=x.device)
    padded = _workspace[key]
    padded[:, :, W - 1 :] = x
    out = bias[:, None] + weight[:, 0, None] * padded[:, :, :S]
    for k in range(1, W):
        out += weight[:, k, None] * padded[:, :, k : k + S]
    return out
