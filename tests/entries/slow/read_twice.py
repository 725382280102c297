"""For `scale_rows`. One kernel finds each row's scale, and a second reads the whole matrix again."""

import torch
import triton
import triton.language as tl


@triton.jit
def find_scales(x_ptr, scales_ptr, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x_ptr + row * width + columns, mask=columns < width, other=0)
    tl.store(scales_ptr + row, 1 / (1 + tl.max(tl.abs(values))))


@triton.jit
def apply_scales(x_ptr, scales_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x_ptr + row * width + columns, mask=columns < width)
    tl.store(out_ptr + row * width + columns, values * tl.load(scales_ptr + row), mask=columns < width)


def custom_kernel(data):
    (x,) = data
    height, width = x.shape
    scales, out = x.new_empty(height), torch.empty_like(x)
    block = triton.next_power_of_2(width)
    find_scales[(height,)](x, scales, width, BLOCK=block, num_warps=8)
    apply_scales[(height,)](x, scales, out, width, BLOCK=block, num_warps=8)
    return out
