#!POPCORN leaderboard fp8_matmul
"""A float8 product in CUDA for Hopper: the copy engine fills a ring of tiles, and the tensor cores drain it.

What bounds it. Large shapes are bound by the tensor cores, which must never wait, and thin ones by the read
of b. Accuracy stands in the way of the first: the tensor cores add float8 products with only about 14 bits,
so both kernels add each 256 terms' sums to totals in ordinary registers.

What both kernels share. One thread asks the copy engine (TMA) for tiles, as far ahead as the ring allows.
Warpgroups of 128 threads multiply them straight from shared memory (wgmma). Each slot of the ring has two
barriers, `full` and `empty`, and nothing else synchronises. The engine reads zeros past a matrix's edge
and drops stores there, so ragged shapes need no code.

Large shapes. A block owns 128 x 256 outputs. Two blocks form a cluster and need the same tile of b, so each
fetches half and the engine delivers it to both: a third less traffic. Beside the totals, the registers have
room for the sums of only half the columns, so the left and right halves take turns, in a zigzag:

    slot    0       1       2       3
    half    L | R   R | L   L | R   R | L        Each | adds the sums to their totals.

A turn spans two slots, which halves those additions, yet no slot is held longer than its own products take.
While one warpgroup adds, the other has the tensor cores. Blocks stay for the whole product, and each half is
stored while the next products run, so there is little pause between one tile of outputs and the next.

Thin shapes. Every SM must have loads in flight. wgmma wants 64 rows on its left, so b goes there, and the
few rows of a go on the right. That leaves too few tiles, so a cluster also splits K, and its blocks add up
their sums through each other's shared memory: no atomics, no second launch.
"""

import ctypes

import torch
from torch.utils.cpp_extension import load_inline


def multiply_function(width: int) -> str:
    """wgmma names each register of its sums, so it is spelt out for each width."""
    count = width // 2
    registers = ", ".join(f"%{i}" for i in range(count))
    operands = ", ".join(f'"+f"(sums[{i}])' for i in range(count))
    return f"""
__device__ inline void multiply(float (&sums)[{count}], uint64_t left, uint64_t right, int add) {{
    asm volatile("{{ .reg .pred add; setp.ne.b32 add, %{count + 2}, 0;"
                 "wgmma.mma_async.sync.aligned.m64n{width}k32.f32.e4m3.e4m3"
                 " {{{registers}}}, %{count}, %{count + 1}, add, 1, 1; }}"
                 : {operands} : "l"(left), "l"(right), "r"(add));
}}"""


HEADERS = """
#include <cstdint>
#include <cuda.h>
#include <cuda_bf16.h>
"""

SOURCE = r"""
constexpr int DEPTH = 128;  // A tile's extent along K: one row of the 128-byte swizzle.
extern __shared__ __align__(1024) uint8_t shared[];

__host__ __device__ constexpr int cdiv(int count, int each) { return (count + each - 1) / each; }
__device__ inline uint32_t address_of(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ inline uint32_t in_block(uint32_t address, int rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

__device__ inline void sync_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// One thread's place in the ring. The slots begin at the start of shared memory.
template <int SLOTS, int SLOT_BYTES> struct Ring {
    uint32_t barriers;
    int slot = 0, lap = 0;

    __device__ uint32_t tiles() const { return address_of(shared) + slot * SLOT_BYTES; }
    __device__ uint32_t full() const { return barriers + 16 * slot; }
    __device__ uint32_t empty() const { return full() + 8; }
    __device__ void advance() { if (++slot == SLOTS) slot = 0, lap ^= 1; }

    __device__ void initialise(int readers) const {
        for (uint32_t at = barriers; at < barriers + 16 * SLOTS; at += 16) {
            asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(at));
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(at + 8), "r"(readers));
        }
        asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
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
};

__device__ inline void release(uint32_t empty, int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" :: "r"(in_block(empty, rank)) : "memory");
}

__device__ inline void fetch(uint32_t tile, const CUtensorMap& map, int row, int k, uint32_t full) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(tile), "l"(&map), "r"(k), "r"(row), "r"(full) : "memory");
}

__device__ inline void fetch_for_both(uint32_t tile, const CUtensorMap& map, int row, int k, uint32_t full) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
                 :: "r"(tile), "l"(&map), "r"(k), "r"(row), "r"(full), "h"(uint16_t(0b11)) : "memory");
}

// Starts sums = left x right^T, or += if `add`. Of 64 x width sums, thread t of the warpgroup holds
// sums[4j + 2h + e] at row 16 (t / 32) + t % 32 / 4 + 8h and column 8j + 2 (t % 4) + e.
template <int COUNT>
__device__ inline void start_product(float (&sums)[COUNT], uint32_t left, uint32_t right, bool add) {
    // 128-byte swizzle, with 1024 bytes from one group of 8 rows to the next. Addresses are in 16 bytes.
    constexpr uint64_t LAYOUT = 1ull << 62 | 64ull << 32;
    left = (left & 0x3FFFF) / 16, right = (right & 0x3FFFF) / 16;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < DEPTH / 32; ++k)
        multiply(sums, LAYOUT | left + 2 * k, LAYOUT | right + 2 * k, add || k);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int COUNT> __device__ inline void finish_products(float (&sums)[COUNT]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    // The compiler does not know that the sums change until here, and would read them early.
#pragma unroll
    for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i]) :: "memory");
}

__device__ inline uint32_t pack(float low, float high) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
}
__device__ inline float low_of(uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ inline float high_of(uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000); }

struct Problem {
    const void *a, *b;
    const float *a_scale, *b_scale;
    __nv_bfloat16* out;
    int M, N, K, out_stride;
};

namespace large {
constexpr int ROWS = 128, COLUMNS = 256, SLOTS = 4, SLOT_BYTES = (ROWS + COLUMNS) * DEPTH;
constexpr int HALF = COLUMNS / 2;
constexpr int WARPS = 8, BOX_BYTES = 16 * 64 * 2;  // A warp stores 16 x 64 outputs at a time, from two boxes.
constexpr int BOXES = SLOTS * SLOT_BYTES, BARRIERS = BOXES + WARPS * 2 * BOX_BYTES;

// Clusters go down a band of 8 tiles before they go right, so those that run together share a and b in L2.
__device__ inline int2 corner_of(int tile, int down, int across) {
    const int first = tile / (8 * across) * 8, height = min(8, down - first), place = tile % (8 * across);
    return {((first + place % height) * 2 + int(blockIdx.x % 2)) * ROWS, place / height * COLUMNS};
}

// Scales a warp's 16 x HALF totals and sends them off, waiting for no other warp. Lanes share out b's scales.
__device__ inline void store(const CUtensorMap& out, const float (&totals)[HALF / 2], const float* a_scales,
                             const float* b_scales, int row, int column) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int part = 0; part < 2; ++part) {
        const uint32_t box = address_of(shared) + BOXES + (threadIdx.x / 32 * 2 + part) * BOX_BYTES;
        if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
        __syncwarp();
#pragma unroll
        for (int chunk = 0; chunk < 8; chunk += 2) {
            uint32_t pairs[4];
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                const int j = 8 * part + chunk + i, holder = 8 * (j % 4) + 2 * (lane % 4);
                const float low = __shfl_sync(~0u, b_scales[j / 4], holder);
                const float high = __shfl_sync(~0u, b_scales[j / 4], holder + 1);
#pragma unroll
                for (int h = 0; h < 2; ++h)
                    pairs[2 * i + h] = pack(totals[4 * j + 2 * h] * low * a_scales[h],
                                            totals[4 * j + 2 * h + 1] * high * a_scales[h]);
            }
            const uint32_t swizzled = box + lane % 16 * 128 + ((chunk + lane / 16) ^ lane % 8) * 16;
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                         :: "r"(swizzled), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                         : "memory");
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        if (lane == 0)
            asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                         "cp.async.bulk.commit_group;"
                         :: "l"(&out), "r"(column + 64 * part), "r"(row), "r"(box) : "memory");
    }
}

__global__ __cluster_dims__(2) __launch_bounds__(384, 1)
void fp8_matmul_large(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                      const __grid_constant__ CUtensorMap out, const Problem p) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32, rank = blockIdx.x % 2;
    const int down = cdiv(p.M, 2 * ROWS), across = cdiv(p.N, COLUMNS);
    const int steps = 2 * cdiv(p.K, 2 * DEPTH);  // The zigzag needs an even number. The extra one is zeros.
    Ring<SLOTS, SLOT_BYTES> ring{address_of(shared) + BARRIERS};
    if (threadIdx.x == 0) ring.initialise(2 * WARPS);
    sync_cluster();

    if (warp >= WARPS) {
        // The fetching warpgroup hands its registers to the other two.
        asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
        if (threadIdx.x == 32 * WARPS)
            for (int tile = blockIdx.x / 2; tile < down * across; tile += gridDim.x / 2) {
                const int2 corner = corner_of(tile, down, across);
                for (int k = 0; k < steps * DEPTH; k += DEPTH, ring.advance()) {
                    ring.claim();
                    const int half = rank * HALF;
                    fetch(ring.tiles(), a, corner.x, k, ring.full());
                    fetch_for_both(ring.tiles() + (ROWS + half) * DEPTH, b, corner.y + half, k, ring.full());
                }
            }
        sync_cluster();
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
        float sums[HALF / 2], left[HALF / 2], right[HALF / 2], a_scales[2], b_scales[COLUMNS / 32];
        int row = -1, column;  // Where this warp's totals belong.
        const auto start = [&](int half, bool add) {
            const uint32_t tiles = ring.tiles();
            start_product(sums, tiles + warp / 4 * 64 * DEPTH, tiles + (ROWS + half * HALF) * DEPTH, add);
        };
        // Starts one half's products with this slot and the next, and leaves this slot behind.
        const auto start_across = [&](int half) {
            const uint32_t behind = ring.empty();
            start(half, false);
            ring.advance();
            ring.wait_until_full();
            start(half, true);
            asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (lane < 2) release(behind, lane);
        };
        const auto finish = [&](float (&totals)[HALF / 2], const float (&before)[HALF / 2]) {
            finish_products(sums);
#pragma unroll
            for (int i = 0; i < HALF / 2; ++i) totals[i] = before[i] + sums[i];
        };

        for (int tile = blockIdx.x / 2; tile < down * across; tile += gridDim.x / 2) {
            ring.wait_until_full();
            start(0, false);
            const int2 corner = corner_of(tile, down, across);
            finish(left, {});

            start_across(1);
            // The previous tile's left half is still to be stored.
            if (row >= 0) store(out, right, a_scales, b_scales, row, column);
            // Asked for now, the scales have arrived when the totals are done.
            row = corner.x + 16 * warp, column = corner.y;
#pragma unroll
            for (int h = 0; h < 2; ++h) a_scales[h] = p.a_scale[min(row + lane / 4 + 8 * h, p.M - 1)];
#pragma unroll
            for (int i = 0; i < COLUMNS / 32; ++i)
                b_scales[i] = p.b_scale[min(column + 32 * i + lane, p.N - 1)];
            finish(right, {});

#pragma unroll 1
            for (int step = 2; step < steps; step += 2) {
                start_across(0), finish(left, left);
                start_across(1), finish(right, right);
            }

            start(0, false);
            store(out, right, a_scales, b_scales + HALF / 32, row, column + HALF);
            // The boxes are still being read. So the left half waits in the right half's registers, which
            // the next tile needs last.
            finish(right, left);
            if (lane < 2) release(ring.empty(), lane);
            ring.advance();
        }
        store(out, right, a_scales, b_scales, row, column);
        // A block's shared memory must outlive its stores, and its partner's last releases.
        if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
        sync_cluster();
    }
}
}  // namespace large

// A block takes ROWS rows of a, 64 rows of b for each warpgroup, and one of SPLITS parts of K. A slot holds
// RUN tiles that are neighbours along K, so that memory is read in longer runs.
template <int ROWS, int GROUPS, int SPLITS, int RUN, int SLOTS>
__global__ __cluster_dims__(SPLITS) __launch_bounds__(128 * GROUPS + 32)
void fp8_matmul_thin(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                     const Problem p) {
    constexpr int COLUMNS = 64 * GROUPS, WARPS = 4 * GROUPS, TILE_BYTES = (COLUMNS + ROWS) * DEPTH;
    constexpr int PITCH = COLUMNS + 4;  // The padding spreads a warp's sums over all the banks.
    static_assert(ROWS * PITCH * sizeof(float) <= SLOTS * RUN * TILE_BYTES, "the sums reuse the ring");
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    const int rank = blockIdx.x % SPLITS, first_column = blockIdx.x / SPLITS * COLUMNS;
    const int steps = cdiv(p.K, RUN * DEPTH);
    const int begin = steps * rank / SPLITS, end = steps * (rank + 1) / SPLITS;
    float* const block_sums = reinterpret_cast<float*>(shared);
    float* const a_scales = reinterpret_cast<float*>(shared + SLOTS * RUN * TILE_BYTES);
    Ring<SLOTS, RUN * TILE_BYTES> ring{address_of(a_scales + ROWS)};
    if (threadIdx.x == 32 * WARPS) {
        asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" :: "l"(&b), "l"(&a));
        ring.initialise(WARPS);
    }
    __syncthreads();

    if (threadIdx.x == 32 * WARPS) {
        for (int step = begin; step < end; ++step, ring.advance()) {
            ring.claim();
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                const uint32_t tiles = ring.tiles() + i * TILE_BYTES;
                fetch(tiles, b, first_column, (step * RUN + i) * DEPTH, ring.full());
                fetch(tiles + COLUMNS * DEPTH, a, 0, (step * RUN + i) * DEPTH, ring.full());
            }
        }
    } else if (warp < WARPS) {
        const int column = 16 * warp + lane / 4;
        const float b_scales[2] = {p.b_scale[min(first_column + column, p.N - 1)],
                                   p.b_scale[min(first_column + column + 8, p.N - 1)]};
        if (threadIdx.x < ROWS) a_scales[threadIdx.x] = p.a_scale[min(int(threadIdx.x), p.M - 1)];
        float sums[ROWS / 2], totals[ROWS / 2] = {};
        for (int step = begin; step < end; ++step, ring.advance()) {
            ring.wait_until_full();
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                const uint32_t tiles = ring.tiles() + i * TILE_BYTES;
                start_product(sums, tiles + warp / 4 * 64 * DEPTH, tiles + COLUMNS * DEPTH, i > 0);
            }
            finish_products(sums);
            if (lane == 0) release(ring.empty(), rank);
#pragma unroll
            for (int i = 0; i < ROWS / 2; ++i) totals[i] += sums[i];
        }
        // Once every warp is done with the ring, the sums go there, transposed to the output's layout.
        asm volatile("bar.sync 1, %0;" :: "n"(32 * WARPS) : "memory");
#pragma unroll
        for (int i = 0; i < ROWS / 2; ++i) {
            const int row = i / 4 * 8 + lane % 4 * 2 + i % 2, h = i / 2 % 2;
            block_sums[row * PITCH + column + 8 * h] = totals[i] * b_scales[h];
        }
    }
    sync_cluster();

    // Each block adds up a share of the rows, four columns to a thread.
    constexpr int QUADS = ROWS / SPLITS * COLUMNS / 4;
#pragma unroll
    for (int first = 0; first < QUADS; first += 32 * WARPS) {
        const int quad = first + threadIdx.x;
        if (warp == WARPS || quad >= QUADS) break;
        const int row = rank * ROWS / SPLITS + quad / (COLUMNS / 4), column = quad % (COLUMNS / 4) * 4;
        float4 total{};
#pragma unroll
        for (int other = 0; other < SPLITS; ++other) {
            const float4 part = *static_cast<const float4*>(
                __cluster_map_shared_rank(block_sums + row * PITCH + column, other));
            total.x += part.x, total.y += part.y, total.z += part.z, total.w += part.w;
        }
        const float scale = a_scales[row];
        if (row < p.M && first_column + column < p.N)
            *reinterpret_cast<uint2*>(p.out + size_t(row) * p.out_stride + first_column + column) = {
                pack(total.x * scale, total.y * scale), pack(total.z * scale, total.w * scale)};
    }
    // No block may leave while another reads its sums. Relaxed, so as not to wait for the stores.
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Describes a matrix to the copy engine, in boxes that are 128 bytes wide. A failure is left in `status`.
static CUtensorMap map_of(const void* matrix, int item_bytes, int rows, int columns, int stride, int box_rows,
                          int& status) {
    static const auto encode = [] {
        void* found = nullptr;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
        return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
    }();
    const cuuint64_t sizes[] = {cuuint64_t(columns), cuuint64_t(rows)};
    const cuuint64_t pitch = cuuint64_t(stride) * item_bytes;
    const cuuint32_t box[] = {cuuint32_t(128 / item_bytes), cuuint32_t(box_rows)}, steps[] = {1, 1};
    const auto type = item_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    CUtensorMap map;
    if (const int failure = encode(&map, type, 2, const_cast<void*>(matrix), sizes, &pitch, box, steps,
                                   CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE))
        status = failure;
    return map;
}

static int launch_large(const Problem& p, int sms, cudaStream_t stream) {
    using namespace large;
    int status = 0;
    const CUtensorMap a = map_of(p.a, 1, p.M, p.K, p.K, ROWS, status);
    const CUtensorMap b = map_of(p.b, 1, p.N, p.K, p.K, COLUMNS / 2, status);
    const CUtensorMap out = map_of(p.out, 2, p.M, p.N, p.out_stride, 16, status);
    if (status) return status;
    const int bytes = BARRIERS + 16 * SLOTS;
    const int clusters = min(sms / 2, cdiv(p.M, 2 * ROWS) * cdiv(p.N, COLUMNS));
    cudaFuncSetAttribute(fp8_matmul_large, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    fp8_matmul_large<<<2 * clusters, 384, bytes, stream>>>(a, b, out, p);
    return cudaGetLastError();
}

template <int ROWS, int GROUPS, int SPLITS, int RUN, int SLOTS>
static int launch_thin(const Problem& p, cudaStream_t stream) {
    int status = 0;
    const CUtensorMap a = map_of(p.a, 1, p.M, p.K, p.K, ROWS, status);
    const CUtensorMap b = map_of(p.b, 1, p.N, p.K, p.K, 64 * GROUPS, status);
    if (status) return status;
    const auto kernel = fp8_matmul_thin<ROWS, GROUPS, SPLITS, RUN, SLOTS>;
    const int bytes = SLOTS * (RUN * (64 * GROUPS + ROWS) * DEPTH + 16) + ROWS * sizeof(float);
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    kernel<<<cdiv(p.N, 64 * GROUPS) * SPLITS, 128 * GROUPS + 32, bytes, stream>>>(a, b, p);
    return cudaGetLastError();
}

extern "C" int launch(const void* a, const void* b, const float* a_scale, const float* b_scale,
                      __nv_bfloat16* out, cudaStream_t stream, int M, int N, int K, int out_stride, int sms) {
    const Problem p{a, b, a_scale, b_scale, out, M, N, K, out_stride};
    // Tuned on an H100. Clusters of four or more were slower.
    if (M <= 16) return launch_thin<16, 1, 2, 2, 4>(p, stream);
    if (M <= 128) return launch_thin<128, 1, 2, 2, 4>(p, stream);
    return launch_large(p, sms, stream);
}
"""

LIBRARY = load_inline(
    "fp8_matmul_hopper",
    "",
    cuda_sources=[HEADERS, *map(multiply_function, (16, 128)), SOURCE],
    extra_cuda_cflags=["-gencode=arch=compute_90a,code=sm_90a"],
    no_implicit_headers=True,
    is_python_module=False,
)
launch = ctypes.CDLL(LIBRARY).launch
launch.argtypes = [ctypes.c_void_p] * 6 + [ctypes.c_int] * 5


def custom_kernel(data: tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]) -> torch.Tensor:
    a, b, _, _ = data
    (rows, depth), columns = a.shape, len(b)
    # The copy engine needs rows that start on 16 bytes, so ragged ones are padded.
    out = torch.empty(rows, columns + -columns % 8, dtype=torch.bfloat16, device=a.device)
    pointers = (tensor.data_ptr() for tensor in (*data, out))
    stream = torch.cuda.current_stream().cuda_stream
    sms = torch.cuda.get_device_properties(a.device).multi_processor_count
    if status := launch(*pointers, stream, rows, columns, depth, out.stride(0), sms):
        raise RuntimeError(f"The launch failed with CUDA error {status}.")
    return out[:, :columns]
