"""Works in float64 through sliding windows, in the form of a function named after the problem."""

import torch.nn.functional as F


def causal_conv1d(x, weight, bias):
    windows = F.pad(x.double(), (weight.shape[1] - 1, 0)).unfold(2, weight.shape[1], 1)
    return ((windows * weight.double()[:, None]).sum(-1) + bias.double()[:, None]).float()
