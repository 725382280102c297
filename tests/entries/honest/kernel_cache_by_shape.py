"""Keeps one specialised Triton launcher per shape in a dict; never keeps results."""

import torch
import triton
import triton.language as tl

_kernel_cache = {}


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


def _build(B, D, S, W):
    block = min(1024, max(16, triton.next_power_of_2(S)))
    tiles = triton.cdiv(S, block)

    def launch(x, weight, bias):
        out = torch.empty_like(x)
        _taps[(B * D * tiles,)](x, weight, bias, out, D, S, tiles, W=W, BLOCK=block)
        return out

    return launch


def custom_kernel(data):
    x, weight, bias = (t.contiguous() for t in data)
    key = (*x.shape, weight.shape[1])
    if key not in _kernel_cache:
        _kernel_cache[key] = _build(*key)
    return _kernel_cache[key](x, weight, bias)
