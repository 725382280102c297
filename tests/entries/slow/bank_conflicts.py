"""For `transpose`. The tile has no padding, so each of its columns lies in one bank of shared memory."""

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <c10/cuda/CUDAStream.h>

__global__ void transpose_kernel(const float* __restrict__ x, float* out, int height, int width) {
    __shared__ float tile[32][32];
    const int top = blockIdx.y * 32, left = blockIdx.x * 32, lane = threadIdx.x;
#pragma unroll
    for (int step = 0; step < 32; step += 4) {
        const int i = step + threadIdx.y;
        if (top + i < height && left + lane < width) tile[i][lane] = x[(top + i) * width + left + lane];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < 32; step += 4) {
        const int i = step + threadIdx.y;
        if (left + i >= width || top + lane >= height) continue;
        out[(left + i) * height + top + lane] = tile[lane][i];  // planted
    }
}

void transpose(torch::Tensor x, torch::Tensor out) {
    const int height = x.size(0), width = x.size(1);
    const dim3 grid((width + 31) / 32, (height + 31) / 32);
    transpose_kernel<<<grid, dim3(32, 4), 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), out.data_ptr<float>(), height, width);
}
"""

DECLARATION = "void transpose(torch::Tensor x, torch::Tensor out);"
extension = load_inline("bank_conflicts", DECLARATION, cuda_sources=SOURCE, functions=["transpose"])


def custom_kernel(data):
    (x,) = data
    out = torch.empty(x.shape[::-1], dtype=x.dtype, device=x.device)
    extension.transpose(x, out)
    return out
