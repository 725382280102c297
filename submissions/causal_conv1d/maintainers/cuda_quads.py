#!POPCORN leaderboard causal_conv1d
"""Causal depthwise convolution in CUDA: a copy of x, with four multiply-adds an output on the way.

What bounds it. Each output costs W multiply-adds and 8 bytes of traffic, so memory is the limit and a
plain copy of x is the time to aim for. The smallest shapes are little more than a launch and one trip
to memory.

What the design does about it. A thread moves quads, four neighbouring values in one 16-byte access.
With W = 4, a quad of outputs needs the quad of x at its place and the quad before it, which the
neighbouring thread fetches anyway. The grid's axes are position, channel and batch, so no division
stands before the first load, and every load is issued before any is used, so a thread waits for memory
once. Other widths and unaligned rows take a plain kernel.

The source includes none of torch's headers, which are nearly all of an extension's compile time. ctypes
hands the launcher raw pointers and the current stream.
"""

import ctypes

import torch
from torch.utils.cpp_extension import load_inline

# (quads a thread, threads along a row, rows a block), keyed by (B, D, S, W) and tuned on an H100. More
# quads a thread keep more bytes in flight. Blocks start one after another, so a short kernel wants few.
DEFAULT_TILE = (2, 128, 2)
SHAPE_TILES: dict[tuple[int, ...], tuple[int, int, int]] = {
    (1, 768, 512, 4): (2, 64, 4),
    (1, 768, 2048, 4): (4, 128, 1),
    (1, 1536, 2048, 4): (1, 256, 1),
    (1, 2560, 2048, 4): (1, 256, 1),
    (1, 2560, 4096, 4): (2, 256, 1),
}

SOURCE = r"""
#include <cstdint>

__device__ float4 load_quad(const float4* address) { return __ldg(address); }

__device__ float window(float4 taps, float bias, float a, float b, float c, float d) {
    return fmaf(taps.w, d, fmaf(taps.z, c, fmaf(taps.y, b, fmaf(taps.x, a, bias))));
}

// The bounds allow four quads 64 registers, enough to hold every load. Fewer quads need only 32.
template <int QUADS> __launch_bounds__(512, QUADS < 4 ? 4 : 2)
__global__ void causal_conv1d_quads(const float4* __restrict__ x, const float4* __restrict__ weight,
                                    const float* __restrict__ bias, float4* __restrict__ out,
                                    unsigned channels, unsigned row_quads) {
    const unsigned channel = blockIdx.y * blockDim.y + threadIdx.y;
    if (channel >= channels) return;
    const size_t row = size_t(blockIdx.z * channels + channel) * row_quads;
    const unsigned first = blockIdx.x * blockDim.x * QUADS + threadIdx.x;

    float4 own[QUADS], left[QUADS];
#pragma unroll
    for (int i = 0; i < QUADS; ++i) {
        // Past the row's end, load its last quad again: that is cheaper than a branch.
        const unsigned quad = min(first + i * blockDim.x, row_quads - 1);
        own[i] = load_quad(x + row + quad);
        left[i] = quad > 0 ? __ldg(x + row + quad - 1) : float4{};
    }
    const float4 taps = __ldg(weight + channel);
    const float base = __ldg(bias + channel);
#pragma unroll
    for (int i = 0; i < QUADS; ++i) {
        // Those threads store it again too, with the same value. Were the store conditional, the compiler
        // would move each load down to its use, and the trips to memory would follow one another.
        const unsigned quad = min(first + i * blockDim.x, row_quads - 1);
        const float4 p = left[i], q = own[i];
        out[row + quad] = {window(taps, base, p.y, p.z, p.w, q.x), window(taps, base, p.z, p.w, q.x, q.y),
                           window(taps, base, p.w, q.x, q.y, q.z), window(taps, base, q.x, q.y, q.z, q.w)};
    }
}

__global__ void causal_conv1d_plain(const float* x, const float* weight, const float* bias, float* out,
                                    int64_t count, int64_t channels, int64_t length, int64_t width) {
    const int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index >= count) return;
    const int64_t position = index % length, channel = index / length % channels;
    float sum = bias[channel];
#pragma unroll 1
    for (int64_t lag = 0; lag < width && lag <= position; ++lag)
        sum = fmaf(weight[channel * width + width - 1 - lag], x[index - lag], sum);
    out[index] = sum;
}

static unsigned blocks_for(int64_t count, int64_t each) { return (count + each - 1) / each; }

extern "C" int launch(const float* x, const float* weight, const float* bias, float* out, cudaStream_t stream,
                      int64_t batch, int64_t channels, int64_t length, int64_t width,
                      int64_t quads, int64_t threads, int64_t rows) {
    const bool aligned = length % 4 == 0 && (uintptr_t(x) | uintptr_t(weight)) % 16 == 0;
    const bool fits_grid = channels <= 65535 && batch <= 65535 && length <= INT32_MAX;
    if (width == 4 && aligned && fits_grid) {
        const auto kernel = quads == 1 ? causal_conv1d_quads<1>
                          : quads == 2 ? causal_conv1d_quads<2>
                          : quads == 4 ? causal_conv1d_quads<4> : nullptr;
        if (!kernel) return cudaErrorInvalidValue;
        const dim3 grid(blocks_for(length / 4, quads * threads), blocks_for(channels, rows), batch);
        kernel<<<grid, dim3(threads, rows), 0, stream>>>(
            (const float4*)x, (const float4*)weight, bias, (float4*)out, channels, length / 4);
    } else {
        const int64_t count = batch * channels * length;
        causal_conv1d_plain<<<blocks_for(count, 256), 256, 0, stream>>>(
            x, weight, bias, out, count, channels, length, width);
    }
    return cudaGetLastError();
}
"""

LIBRARY = load_inline(
    "causal_conv1d_quads", "", cuda_sources=SOURCE, no_implicit_headers=True, is_python_module=False
)
launch = ctypes.CDLL(LIBRARY).launch
launch.argtypes = [ctypes.c_void_p] * 5 + [ctypes.c_int64] * 7


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor, torch.Tensor]) -> torch.Tensor:
    x, weight, bias = (tensor.contiguous() for tensor in data)
    out = torch.empty_like(x)
    if out.numel():
        shape = (*x.shape, weight.size(1))
        pointers = (tensor.data_ptr() for tensor in (x, weight, bias, out))
        stream = torch.cuda.current_stream().cuda_stream
        if status := launch(*pointers, stream, *shape, *SHAPE_TILES.get(shape, DEFAULT_TILE)):
            raise RuntimeError(f"The launch failed with CUDA error {status}.")
    return out
