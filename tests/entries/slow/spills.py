"""For `scale_rows`. A thread holds 128 values, but the launch bounds leave it only 32 registers."""

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <c10/cuda/CUDAStream.h>

constexpr int HELD = 128, WARPS = 8;

__global__ void __launch_bounds__(256, 8) scale_kernel(const float* x, float* out, int height, int width) {
    const int row = blockIdx.x * WARPS + threadIdx.y;
    if (row >= height) return;
    const int first = row * width + threadIdx.x, left = width - threadIdx.x;
    float held[HELD], largest = 0;
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
        held[i] = 32 * i < left ? x[first + 32 * i] : 0;
        largest = fmaxf(largest, fabsf(held[i]));
    }
    for (int lanes = 16; lanes; lanes /= 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, lanes));
    const float scale = __fdividef(1, 1 + largest);
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
        if (32 * i < left) out[first + 32 * i] = held[i] * scale;
    }
}

void scale(torch::Tensor x, torch::Tensor out) {
    const int height = x.size(0), width = x.size(1);
    scale_kernel<<<(height + WARPS - 1) / WARPS, dim3(32, WARPS), 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), out.data_ptr<float>(), height, width);
}
"""

DECLARATION = "void scale(torch::Tensor x, torch::Tensor out);"
extension = load_inline("spills", DECLARATION, cuda_sources=SOURCE, functions=["scale"])


def custom_kernel(data):
    (x,) = data
    out = torch.empty_like(x)
    extension.scale(x, out)
    return out
