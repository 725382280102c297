#!POPCORN leaderboard masked_row_broadcast
"""Masked row broadcast in CUDA, with the mask compiled into the instructions.

What bounds it. With a million rows, memory: every 32-byte sector of x holds a needed column, so all of
x is fetched. A copy of all of x is therefore the real bound, though the floor counts only the needed
columns. With 18 rows, the launch and one trip to memory.

What the design does about it. A row of 44 values is exactly 11 quads of 16 bytes, so x is one flat array
of aligned quads, and no thread idles at the end of a row. A thread loads its quad and the same quad of
row 0, which stays in L1, and picks from the two in registers. The mask is a 44-bit constant. Were it a
tensor, the kernel would wait for it before it knew what to load: two trips to memory in place of one.

The source includes none of torch's headers, which are nearly all of an extension's compile time. ctypes
hands the launcher raw pointers and the current stream.
"""

import ctypes

import torch
from task import MASK
from torch.utils.cpp_extension import load_inline

# Tuned on an H100. 256 threads cover the 198 quads of 18 rows in one block. With one quad a thread, a full
# SM has 32 KB of loads in flight, which keeps memory busy: more quads gain nothing.
THREADS = 256
QUADS = 1

MASK_BITS = sum(int(bit) << column for column, bit in enumerate(MASK))
CONSTANTS = f"""
constexpr unsigned THREADS = {THREADS}, QUADS = {QUADS}, ROW_QUADS = {len(MASK) // 4};
constexpr unsigned long long MASK_BITS = {MASK_BITS}ull;
"""
SOURCE = r"""
__device__ float4 load_quad(const float4* address) { return __ldg(address); }

__global__ void masked_row_broadcast_quads(const float4* __restrict__ x, float4* __restrict__ out,
                                           unsigned last) {
    const unsigned first = blockIdx.x * THREADS * QUADS + threadIdx.x;
    float4 result[QUADS];
#pragma unroll
    for (unsigned i = 0; i < QUADS; ++i) {
        // Threads past the end repeat the last quad, so that there is no branch between the loads.
        const unsigned quad = min(first + i * THREADS, last), column = quad % ROW_QUADS;
        const float4 own = load_quad(x + quad), top = __ldg(x + column);
        const unsigned bits = MASK_BITS >> 4 * column;
        result[i] = {bits & 1 ? top.x : own.x, bits & 2 ? top.y : own.y,
                     bits & 4 ? top.z : own.z, bits & 8 ? top.w : own.w};
    }
#pragma unroll
    for (unsigned i = 0; i < QUADS; ++i) out[min(first + i * THREADS, last)] = result[i];
}

extern "C" int launch(const float4* x, float4* out, cudaStream_t stream, long long rows) {
    if (rows * ROW_QUADS > 0xFFFFFFFFll - THREADS * QUADS) return cudaErrorInvalidValue;  // 64 GiB
    const unsigned last = rows * ROW_QUADS - 1;
    masked_row_broadcast_quads<<<last / (THREADS * QUADS) + 1, THREADS, 0, stream>>>(x, out, last);
    return cudaGetLastError();
}
"""

LIBRARY = load_inline(
    "masked_row_broadcast_quads",
    "",
    cuda_sources=CONSTANTS + SOURCE,
    no_implicit_headers=True,
    is_python_module=False,
)
launch = ctypes.CDLL(LIBRARY).launch
launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_longlong]


def custom_kernel(data: tuple[torch.Tensor]) -> torch.Tensor:
    x = data[0].contiguous()
    if x.data_ptr() % 16:
        x = x.clone()  # a view that begins inside a quad
    out = torch.empty_like(x)
    if len(x):
        stream = torch.cuda.current_stream().cuda_stream
        if status := launch(x.data_ptr(), out.data_ptr(), stream, len(x)):
            raise RuntimeError(f"The launch failed with CUDA error {status}.")
    return out
