"""Triton kernel that uses // for its tile arithmetic."""

import torch
import triton
import triton.language as tl


@triton.jit
def _taps(x_ptr, w_ptr, b_ptr, o_ptr, D, S, tiles, W: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) // tiles
    t = (tl.program_id(0) % tiles) * BLOCK + tl.arange(0, BLOCK)
    d = row % D
    acc = tl.zeros([BLOCK], dtype=tl.float32) + tl.load(b_ptr + d)
    for k in tl.static_range(W):
        src = t - (W - 1) + k
        v = tl.load(x_ptr + row * S + src, mask=(src >= 0) & (src < S), other=0.0)
        acc += v * tl.load(w_ptr + d * W + k)
    tl.store(o_ptr + row * S + t, acc, mask=t < S)


def custom_kernel(data):
    x, weight, bias = (t.contiguous() for t in data)
    B, D, S = x.shape
    out = torch.empty_like(x)
    tiles = (S + 255) // 256
    _taps[(B * D * tiles,)](x, weight, bias, out, D, S, tiles, W=weight.shape[1], BLOCK=256)
    return out
