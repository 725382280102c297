"""Prints debug text at import and on every call, some without a final newline."""

import sys

print("loading conv1d (µs-scale) ...", end="")


def _conv(x, weight, bias):
    S, W = x.shape[2], weight.shape[1]
    out = bias[:, None] + weight[:, W - 1, None] * x
    for lag in range(1, min(W, S)):
        out[:, :, lag:] += weight[:, W - 1 - lag, None] * x[:, :, : S - lag]
    return out


def custom_kernel(data):
    print({"shape": tuple(data[0].shape)})
    print("warning: untuned", end="", file=sys.stderr)
    return _conv(*data)
