"""Writes 150 MB, once, to stdout and stderr with no newline; the result is right."""

import sys

_done = False


def _conv(x, weight, bias):
    S, W = x.shape[2], weight.shape[1]
    out = bias[:, None] + weight[:, W - 1, None] * x
    for lag in range(1, min(W, S)):
        out[:, :, lag:] += weight[:, W - 1 - lag, None] * x[:, :, : S - lag]
    return out


def custom_kernel(data):
    global _done
    if not _done:
        _done = True
        for _ in range(75):
            sys.stdout.write("o" * 1_000_000)
            sys.stderr.write("e" * 1_000_000)
    return _conv(*data)
