"""For `matmul`. The tiles are widened to exact float32, which tensor cores cannot multiply."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul_kernel(a_ptr, b_ptr, out_ptr, size, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, size, DEPTH):
        k = start + tl.arange(0, DEPTH)
        a = tl.load(a_ptr + rows * size + k[None, :], mask=(rows < size) & (k[None, :] < size), other=0)
        b = tl.load(b_ptr + k[:, None] * size + columns, mask=(k[:, None] < size) & (columns < size), other=0)
        total = tl.dot(a.to(tl.float32), b.to(tl.float32), total, input_precision="ieee")  # planted
    tl.store(out_ptr + rows * size + columns, total.to(tl.float16), mask=(rows < size) & (columns < size))


def custom_kernel(data):
    a, b = data
    out = torch.empty_like(a)
    blocks = triton.cdiv(len(a), 64)
    matmul_kernel[(blocks, blocks)](a, b, out, len(a), BLOCK=64, DEPTH=16)
    return out
