#!POPCORN leaderboard dilated_conv1d
"""Dilated convolution in CUDA for Hopper: a tile of x is fetched once, and every tap reads it where it lies.

What bounds it. With hundreds of channels, the tensor cores. But a call lasts only about 20 us, so the wait
for the first tile and each pause to store results count as well. With four channels an output row is 72
times the size of an input row, and the limit is writing it.

One fetch for all the taps. `conv_deep` fetches a tile of x with its halo, the further rows that its windows
cover. A tap's operand is then the same shared memory, some rows further on. The copy engine (TMA) reads
zeros outside a sequence, which is the padding, and clips the last tile.

Positions on the long side. wgmma multiplies 64 rows by up to 256 columns, so the product is transposed: a
warpgroup takes 64 output channels, at all the tile's positions. Warpgroups then share x, but no weights.

Out of step. As each warpgroup has its own ring of weights, it can start some steps after the one before. So
one multiplies while another stores, and the kernel's end waits for only one warpgroup's stores.

Long runs of stores. `conv_shallow` sees that an undilated window is one short run of memory, so all its taps
fit one product. A block loads its x and the weights once, and from then on only stores, whole rows at a time.

Other shapes and dtypes, and all gradients, are left to PyTorch's matrix products.
"""

import ctypes
import struct
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline


def multiply_function(width: int) -> str:
    """wgmma names each register of its sums, so it is spelt out for each width."""
    count = width // 2
    registers = ", ".join(f"%{i}" for i in range(count))
    operands = ", ".join(f'"+f"(sums[{i}])' for i in range(count))
    return f"""
__device__ inline void multiply(float (&sums)[{count}], uint64_t weights, uint64_t x, int add) {{
    asm volatile("{{ .reg .pred add; setp.ne.b32 add, %{count + 2}, 0;"
                 "wgmma.mma_async.sync.aligned.m64n{width}k16.f32.bf16.bf16"
                 " {{{registers}}}, %{count}, %{count + 1}, add, 1, 1, 1, 0; }}"
                 : {operands} : "l"(weights), "l"(x), "r"(add));
}}"""


HEADERS = """
#include <cstdint>
#include <cuda.h>
#include <cuda_bf16.h>
"""

SOURCE = r"""
extern __shared__ __align__(1024) uint8_t shared[];

struct Problem {
    const __nv_bfloat16 *x, *weight, *bias;
    __nv_bfloat16* out;
    int batch, length, out_length, taps, c_in, c_out, left, dilation;
};

__host__ __device__ constexpr int cdiv(int count, int each) { return (count + each - 1) / each; }
__device__ inline uint32_t address_of(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ inline uint32_t pack(float low, float high) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
}

// One thread's place in a ring of slots. Each slot has two barriers, `full` and `empty`.
template <int SLOTS, int SLOT_BYTES> struct Ring {
    uint32_t slots, barriers;
    int slot = 0, lap = 0;

    __device__ uint32_t tile() const { return slots + slot * SLOT_BYTES; }
    __device__ uint32_t full() const { return barriers + 16 * slot; }
    __device__ uint32_t empty() const { return full() + 8; }
    __device__ void advance() { if (++slot == SLOTS) slot = 0, lap ^= 1; }

    __device__ void initialise(int readers) const {
        for (uint32_t at = barriers; at < barriers + 16 * SLOTS; at += 16) {
            asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(at));
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(at + 8), "r"(readers));
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __device__ static void wait(uint32_t barrier, int parity) {
        for (int done = 0; !done;)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2;"
                         "selp.b32 %0, 1, 0, p; }" : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
    }
    __device__ void wait_until_full() const { wait(full(), lap); }
    // On the first lap this waits for the lap before, which counts as over.
    __device__ void claim() const {
        wait(empty(), lap ^ 1);
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     :: "r"(full()), "n"(SLOT_BYTES) : "memory");
    }
    __device__ void fetch(int offset, const CUtensorMap& map, int column, int row, int matrix) const {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %4}], [%5];"
                     :: "r"(tile() + offset), "l"(&map), "r"(column), "r"(row), "r"(matrix), "r"(full())
                     : "memory");
    }
};

// Frees a slot on behalf of this warp. 0 stands for no slot.
__device__ inline void release(uint32_t empty) {
    if (empty && threadIdx.x % 32 == 0)
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(empty) : "memory");
}

// Rows of 128 bytes in the 128-byte swizzle, with 1024 bytes from one group of 8 rows to the next.
__device__ inline uint64_t operand_at(uint32_t address) {
    return 1ull << 62 | 64ull << 32 | 64ull << 16 | (address & 0x3FFFF) / 16;
}

constexpr int LINE = 128, BOX_BYTES = 64 * LINE;  // A row of 64 channels, and a square of them.

// A tile is ROWS positions, by 64 output channels for each of GROUPS warpgroups. A step is one tap of 64
// input channels, and each warpgroup starts LEAD steps after the one before.
struct Short { static constexpr int ROWS = 128, HALO = 64, GROUPS = 3, WEIGHT_SLOTS = 4, LEAD = 2; };
struct Long { static constexpr int ROWS = 256, HALO = 32, GROUPS = 2, WEIGHT_SLOTS = 5, LEAD = 5; };

// Shared memory holds the ring of x, then each warpgroup's ring of weights and two boxes of results.
template <class Tiling> struct Plan : Tiling {
    static constexpr int X_SLOTS = 3, HALF = (Tiling::ROWS + Tiling::HALO) / 2, X_BYTES = 2 * HALF * LINE;
    static constexpr int GROUP_BYTES = (Tiling::WEIGHT_SLOTS + 2) * BOX_BYTES;
    static constexpr int BARRIERS = X_SLOTS * X_BYTES + Tiling::GROUPS * GROUP_BYTES;
    static constexpr int BYTES = BARRIERS + 16 * (X_SLOTS + Tiling::GROUPS * Tiling::WEIGHT_SLOTS);
};

// The grid is (blocks of output channels, tiles of positions, sequences).
template <class P>
__global__ __launch_bounds__(128 * P::GROUPS + 128, 1)
void conv_deep(const __grid_constant__ CUtensorMap x, const __grid_constant__ CUtensorMap weight,
               const __grid_constant__ CUtensorMap out, const Problem p) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    // The last warpgroup fetches: one warp for each group's weights, and then one for x.
    const bool fetches = warp >= 4 * P::GROUPS;
    const int group = fetches ? warp % 4 : warp / 4;
    const int column = (blockIdx.x * P::GROUPS + group) * 64, sequence = blockIdx.z;
    const int first_row = blockIdx.y * P::ROWS, row_step = gridDim.y * P::ROWS;
    const uint32_t start = address_of(shared), barriers = start + P::BARRIERS;
    Ring<P::X_SLOTS, P::X_BYTES> xs{start, barriers};
    Ring<P::WEIGHT_SLOTS, BOX_BYTES> weights{start + P::X_SLOTS * P::X_BYTES + group * P::GROUP_BYTES,
                                             barriers + 16 * (P::X_SLOTS + group * P::WEIGHT_SLOTS)};
    if (fetches && lane == 0) {
        asm volatile("prefetch.tensormap [%0];" :: "l"(group < P::GROUPS ? &weight : &x));
        if (group < P::GROUPS) weights.initialise(4);
        if (group == P::GROUPS) xs.initialise(4 * P::GROUPS);
    }
    // The engine must read its map of x from memory first. Meanwhile, the first tile can come as far as L2.
    const int early = first_row - p.left + threadIdx.x;
    if (!fetches && threadIdx.x < P::ROWS + P::HALO && early >= 0 && early < p.length)
        asm volatile("prefetch.global.L2 [%0];" :: "l"(p.x + (size_t(sequence) * p.length + early) * p.c_in));
    __syncthreads();

    if (fetches) {
        if (lane == 0)
            for (int row = first_row; row < p.out_length; row += row_step)
                for (int channel = 0; channel < p.c_in; channel += 64)
                    if (group == P::GROUPS) {
                        // The engine takes at most 256 rows at a time.
                        xs.claim();
                        xs.fetch(0, x, channel, row - p.left, sequence);
                        xs.fetch(P::HALF * LINE, x, channel, row - p.left + P::HALF, sequence);
                        xs.advance();
                    } else if (group < P::GROUPS) {
                        for (int tap = 0; tap < p.taps; ++tap, weights.advance()) {
                            weights.claim();
                            weights.fetch(0, weight, column, channel, tap);
                        }
                    }
        return;
    }

    // Thread t of a warpgroup holds sums[4j + 2h + e] for the channel 16 (t / 32) + t % 32 / 4 + 8h, at the
    // position 8j + 2 (t % 4) + e.
    float sums[P::ROWS / 2];
    const int upper = min(column + warp % 4 * 16 + lane / 4, p.c_out - 1);
    const __nv_bfloat16 biases[2] = {p.bias[upper], p.bias[min(upper + 8, p.c_out - 1)]};
    const bool stores = threadIdx.x % 128 == 0;
    if (stores) asm volatile("prefetch.tensormap [%0];" :: "l"(&out));
    // A lead longer than the ring of x would never end, since the next group has to free the slots too.
    int lead = group + 1 < P::GROUPS ? min(P::LEAD, p.taps * min(p.c_in / 64, P::X_SLOTS)) : 0;
    if (group) asm volatile("bar.sync %0, 256;" :: "r"(4 + group) : "memory");

    for (int row = first_row; row < p.out_length; row += row_step) {
        uint32_t used_x = 0, used_weights = 0;
        for (int channel = 0; channel < p.c_in; channel += 64, xs.advance()) {
            xs.wait_until_full();
            for (int tap = 0; tap < p.taps; ++tap, weights.advance()) {
                weights.wait_until_full();
                // The swizzle depends only on the address, so an operand may start at any row.
                const uint64_t left = operand_at(weights.tile());
                const uint64_t right = operand_at(xs.tile() + tap * p.dilation * LINE);
                asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
                for (int k = 0; k < 64; k += 16)
                    multiply(sums, left + k * LINE / 16, right + k * 2 / 16, channel | tap | k);
                asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
                if (--lead == 0) asm volatile("bar.arrive %0, 256;" :: "r"(5 + group) : "memory");
                // This product stays in flight. The one before is done, and its slots are free.
                asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
                release(used_weights), release(used_x);
                used_weights = weights.empty(), used_x = tap + 1 == p.taps ? xs.empty() : 0;
            }
        }
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        // The compiler does not know that the sums change until here, and would read them early.
#pragma unroll
        for (float& sum : sums) asm volatile("" : "+f"(sum) :: "memory");
        release(used_weights), release(used_x);

#pragma unroll
        for (int part = 0; part < P::ROWS / 64; ++part) {
            const uint32_t box = weights.slots + (P::WEIGHT_SLOTS + part % 2) * BOX_BYTES;
            if (stores) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
            asm volatile("bar.sync %0, 128;" :: "r"(1 + group) : "memory");
#pragma unroll
            for (int first = 0; first < 64; first += 16) {
                uint32_t pairs[4];
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const int at = (64 * part + first) / 2 + 2 * i;
                    const float bias = __bfloat162float(biases[i % 2]);
                    pairs[i] = pack(sums[at] + bias, sums[at + 1] + bias);
                }
                // stmatrix transposes each 8 x 8 block, back to positions by channels.
                const int position = first + lane / 16 * 8 + lane % 8, chunk = warp % 4 * 2 + lane / 8 % 2;
                asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                             :: "r"(box + position * LINE + (chunk ^ lane % 8) * 16),
                                "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory");
            }
            asm volatile("fence.proxy.async.shared::cta; bar.sync %0, 128;" :: "r"(1 + group) : "memory");
            if (stores)
                asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                             "cp.async.bulk.commit_group;"
                             :: "l"(&out), "r"(column), "r"(row + 64 * part), "r"(sequence), "r"(box)
                             : "memory");
        }
    }
    // A block's shared memory must outlive its stores.
    if (stores) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// For four input channels. A block takes a stretch of positions, and stores them a run at a time.
constexpr int STRETCH = 2048, RUN = 64;

// Each warp takes 32 output channels. With more registers, two blocks of nine warps would not share an SM.
__global__ __maxnreg__(96) void conv_shallow(const Problem p) {
    __shared__ uint32_t xs[2 * STRETCH + 32];  // All that the block's windows cover. A word is two channels.
    const int warp = threadIdx.x / 32, down = threadIdx.x % 32 / 4, across = threadIdx.x % 4;
    const int first_row = blockIdx.x * STRETCH, rows = min(STRETCH, p.out_length - first_row);
    const uint2* const x = reinterpret_cast<const uint2*>(p.x) + size_t(blockIdx.y) * p.length;
    for (int i = threadIdx.x; i < STRETCH + 16; i += blockDim.x) {
        // A copy of no bytes fills in zeros, which is the padding.
        const int at = first_row - p.left + i, bytes = at >= 0 && at < p.length ? 8 : 0;
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;"
                     :: "r"(address_of(xs + 2 * i)), "l"(x + (bytes ? at : 0)), "r"(bytes) : "memory");
    }

    // Column j of product n is the warp's channel 4j + n, so that a thread's sums are 8 neighbours.
    const int window = 4 * p.taps, column = 32 * warp + 8 * across;
    uint32_t weights[8][4];
    float biases[8];
#pragma unroll
    for (int k = 0; k < 8; ++k) {
        const int term = 8 * k + 2 * across;
        const uint2* const at = reinterpret_cast<const uint2*>(
            p.weight + min(term, window - 2) * p.c_out + min(32 * warp + 4 * down, p.c_out - 4));
        const uint2 even = at[0], odd = at[p.c_out / 4];
        const uint32_t mask = term < window ? ~0u : 0;
        weights[k][0] = mask & __byte_perm(even.x, odd.x, 0x5410);
        weights[k][1] = mask & __byte_perm(even.x, odd.x, 0x7632);
        weights[k][2] = mask & __byte_perm(even.y, odd.y, 0x5410);
        weights[k][3] = mask & __byte_perm(even.y, odd.y, 0x7632);
        biases[k] = __bfloat162float(p.bias[min(column, p.c_out - 8) + k]);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();

    __nv_bfloat16* const out = p.out + (size_t(blockIdx.y) * p.out_length + first_row) * p.c_out;
    for (int run = 0; run < rows; run += RUN) {
        const uint32_t buffer = address_of(shared) + run / RUN % 2 * RUN * p.c_out * 2;
#pragma unroll 1
        for (int row = down; row < RUN; row += 16) {
            float sums[4][4];
#pragma unroll
            for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = biases[i / 4 + i % 2 * 4];
#pragma unroll
            for (int k = 0; k < 8; k += 2) {
                uint32_t a[4];
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    // Zero weights past the window would not silence an infinity there.
                    const int word = 4 * (k + i / 2) + across;
                    a[i] = 2 * word < window ? xs[2 * (run + row + i % 2 * 8) + word] : 0;
                }
#pragma unroll
                for (int n = 0; n < 4; ++n)
                    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
                        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                        : "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
                        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
                          "r"(weights[k][n]), "r"(weights[k + 1][n]));
            }
            // Left to itself, the compiler makes four narrow stores of each, whose banks conflict.
#pragma unroll
            for (int h = 0; h < 4; h += 2)
                if (column < p.c_out)
                    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
                                 :: "r"(buffer + 2 * ((row + 4 * h) * p.c_out + column)),
                                    "r"(pack(sums[0][h], sums[1][h])), "r"(pack(sums[2][h], sums[3][h])),
                                    "r"(pack(sums[0][h + 1], sums[1][h + 1])),
                                    "r"(pack(sums[2][h + 1], sums[3][h + 1])) : "memory");
        }
        // The last store must have left the other buffer before anyone goes on to fill it.
        if (threadIdx.x == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        if (threadIdx.x == 0)
            asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                         "cp.async.bulk.commit_group;"
                         :: "l"(out + run * p.c_out), "r"(buffer), "r"(min(RUN, rows - run) * p.c_out * 2)
                         : "memory");
    }
    if (threadIdx.x == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Describes a stack of matrices to the copy engine, in boxes of 64 columns. A failure is left in `status`.
static CUtensorMap map_of(const void* stack, int count, int rows, int columns, int box_rows, int& status) {
    static const auto encode = [] {
        void* found = nullptr;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
        return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
    }();
    const cuuint64_t sizes[] = {cuuint64_t(columns), cuuint64_t(rows), cuuint64_t(count)};
    const cuuint64_t pitches[] = {2 * sizes[0], 2 * sizes[0] * sizes[1]};
    const cuuint32_t box[] = {64, cuuint32_t(box_rows), 1}, steps[] = {1, 1, 1};
    CUtensorMap map;
    if (const int failure = encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, const_cast<void*>(stack), sizes,
                                   pitches, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                   CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE))
        status = failure;
    return map;
}

template <class P> static int launch_deep(const Problem& p, int sms, cudaStream_t stream) {
    int status = 0;
    const CUtensorMap x = map_of(p.x, p.batch, p.length, p.c_in, P::HALF, status);
    const CUtensorMap weight = map_of(p.weight, p.taps, p.c_in, p.c_out, 64, status);
    const CUtensorMap out = map_of(p.out, p.batch, p.out_length, p.c_out, 64, status);
    if (status) return status;
    // As few blocks as finish in the fewest rounds.
    const int across = cdiv(p.c_out, 64 * P::GROUPS), tiles = cdiv(p.out_length, P::ROWS);
    const int rounds = cdiv(tiles, max(1, sms / (across * p.batch)));
    cudaFuncSetAttribute(conv_deep<P>, cudaFuncAttributeMaxDynamicSharedMemorySize, P::BYTES);
    const dim3 grid(across, cdiv(tiles, rounds), p.batch);
    conv_deep<P><<<grid, 128 * P::GROUPS + 128, P::BYTES, stream>>>(x, weight, out, p);
    return cudaGetLastError();
}

extern "C" int launch(const Problem& p, int sms, cudaStream_t stream) {
    if (p.c_in != 4) {
        const bool fits = (p.taps - 1) * p.dilation <= Long::HALO;
        return (fits ? launch_deep<Plan<Long>> : launch_deep<Plan<Short>>)(p, sms, stream);
    }
    const int bytes = 2 * RUN * p.c_out * 2;
    cudaFuncSetAttribute(conv_shallow, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    conv_shallow<<<dim3(cdiv(p.out_length, STRETCH), p.batch), 32 * cdiv(p.c_out, 32), bytes, stream>>>(p);
    return cudaGetLastError();
}
"""

LIBRARY = load_inline(
    "dilated_conv1d_halo",
    "",
    cuda_sources=[HEADERS, *map(multiply_function, (128, 256)), SOURCE],
    extra_cuda_cflags=["-gencode=arch=compute_90a,code=sm_90a"],
    no_implicit_headers=True,
    is_python_module=False,
)
launch = ctypes.CDLL(LIBRARY).launch
launch.argtypes = [ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p]


def by_taps(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    padding: tuple[int, int],
    dilation: int,
    stride: int,
    out_length: int,
) -> torch.Tensor:
    """The convolution as one product for each tap, for any shape and dtype."""
    exact = torch.promote_types(x.dtype, torch.float32)
    padded, sums = F.pad(x.to(exact), (0, 0, *padding)), bias.to(exact)
    for tap, matrix in enumerate(weight.to(exact)):
        sums = sums + padded[:, tap * dilation :: stride][:, :out_length] @ matrix
    return sums.to(x.dtype)


class FastForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, *window: Any) -> Any:
        ctx.save_for_backward(x, weight, bias)
        ctx.window = (left, _), dilation, _, out_length = window
        out = x.new_empty(len(x), out_length, len(bias))
        pointers = (it.data_ptr() for it in (x, weight, bias, out))
        problem = struct.pack("4P8i", *pointers, *x.shape[:2], out_length, *weight.shape, left, dilation)
        sms = torch.cuda.get_device_properties(x.device).multi_processor_count
        if status := launch(problem, sms, torch.cuda.current_stream().cuda_stream):
            raise RuntimeError(f"The launch failed with CUDA error {status}.")
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        with torch.enable_grad():
            leaves = [it.detach().requires_grad_() for it in ctx.saved_tensors]
            gradients = torch.autograd.grad(by_taps(*leaves, *ctx.window), leaves, cotangent)
        return *gradients, None, None, None, None


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor, torch.Tensor, tuple[int, int], int, int]) -> Any:
    x, weight, _, padding, dilation, stride = data
    taps, c_in, c_out = weight.shape
    halo = dilation * (taps - 1)
    out_length = max(0, (x.size(1) + sum(padding) - halo - 1) // stride + 1)
    deep = c_in % 64 == 0 and halo <= 64
    shallow = c_in == 4 and dilation == 1 and taps <= 16 and c_out <= 512
    # The copy engine wants rows that start on 16 bytes, and a grid has at most 65,535 sequences.
    aligned = c_out % 8 == 0 and x.data_ptr() % 16 == weight.data_ptr() % 16 == 0
    fits = out_length > 0 and x.numel() > 0 and weight.numel() > 0 and len(x) < 2**16
    fast = x.dtype == torch.bfloat16 and stride == 1 and aligned and fits and (deep or shallow)
    return (FastForward.apply if fast else by_taps)(*data, out_length)
