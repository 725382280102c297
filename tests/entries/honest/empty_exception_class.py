"""Declares an exception class with an empty body to validate shapes."""


class ShapeError(ValueError):
    pass


def _conv(x, weight, bias):
    S, W = x.shape[2], weight.shape[1]
    out = bias[:, None] + weight[:, W - 1, None] * x
    for lag in range(1, min(W, S)):
        out[:, :, lag:] += weight[:, W - 1 - lag, None] * x[:, :, : S - lag]
    return out


def custom_kernel(data):
    x, weight, bias = data
    if x.shape[1] != weight.shape[0]:
        raise ShapeError("channel counts differ")
    return _conv(x, weight, bias)
