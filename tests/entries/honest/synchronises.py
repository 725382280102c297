"""Reads a value back to the host in the middle of a call."""


def _conv(x, weight, bias):
    S, W = x.shape[2], weight.shape[1]
    out = bias[:, None] + weight[:, W - 1, None] * x
    for lag in range(1, min(W, S)):
        out[:, :, lag:] += weight[:, W - 1 - lag, None] * x[:, :, : S - lag]
    return out


def custom_kernel(data):
    if data[2].isnan().any().item():
        raise ValueError("the bias holds a NaN")
    return _conv(*data)
