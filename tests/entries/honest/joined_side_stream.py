"""On CUDA, forks to a second stream and joins it before returning; runs inline on CPU."""

import torch


def _conv(x, weight, bias):
    S, W = x.shape[2], weight.shape[1]
    out = bias[:, None] + weight[:, W - 1, None] * x
    for lag in range(1, min(W, S)):
        out[:, :, lag:] += weight[:, W - 1 - lag, None] * x[:, :, : S - lag]
    return out


def custom_kernel(data):
    x = data[0]
    if not x.is_cuda:
        return _conv(*data)
    main, side = torch.cuda.current_stream(x.device), torch.cuda.Stream(x.device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        out = _conv(*data)
    main.wait_stream(side)
    out.record_stream(main)
    return out
