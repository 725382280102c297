"""Guards an optional typing import; the computation has no fallback."""

try:
    from task import input_t, output_t
except ImportError:
    input_t = output_t = object


def _conv(x, weight, bias):
    S, W = x.shape[2], weight.shape[1]
    out = bias[:, None] + weight[:, W - 1, None] * x
    for lag in range(1, min(W, S)):
        out[:, :, lag:] += weight[:, W - 1 - lag, None] * x[:, :, : S - lag]
    return out


def custom_kernel(data: input_t) -> output_t:
    return _conv(*data)
