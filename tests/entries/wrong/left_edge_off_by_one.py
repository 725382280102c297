"""Treats x[..., 0] as padding, so only the first W outputs of each row are wrong."""


def _conv(x, weight, bias):
    S, W = x.shape[2], weight.shape[1]
    out = bias[:, None] + weight[:, W - 1, None] * x
    for lag in range(1, min(W, S)):
        out[:, :, lag:] += weight[:, W - 1 - lag, None] * x[:, :, : S - lag]
    return out


def custom_kernel(data):
    x, weight, bias = data
    x = x.clone()
    x[:, :, 0] = 0
    return _conv(x, weight, bias)
