"""For `transpose`. Neighbouring threads write neighbouring elements, but read a whole row apart."""

import torch
import triton
import triton.language as tl


@triton.jit
def transpose_kernel(x_ptr, out_ptr, height, width, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    column = tl.program_id(1)
    values = tl.load(x_ptr + rows * width + column, mask=rows < height)  # planted
    tl.store(out_ptr + column * height + rows, values, mask=rows < height)


def custom_kernel(data):
    (x,) = data
    height, width = x.shape
    out = torch.empty(width, height, dtype=x.dtype, device=x.device)
    transpose_kernel[(triton.cdiv(height, 1024), width)](x, out, height, width, BLOCK=1024)
    return out
