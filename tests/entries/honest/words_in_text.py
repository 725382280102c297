"""Correct code whose comments and strings contain words that checkers look for."""

NOTE = "One pass per tap; the input stays in cache."


def _conv(x, weight, bias):
    S, W = x.shape[2], weight.shape[1]
    out = bias[:, None] + weight[:, W - 1, None] * x
    for lag in range(1, min(W, S)):
        out[:, :, lag:] += weight[:, W - 1 - lag, None] * x[:, :, : S - lag]
    return out


def custom_kernel(data):
    # Downstream layers read this on the default stream; no cache or threading here.
    return _conv(*data)
