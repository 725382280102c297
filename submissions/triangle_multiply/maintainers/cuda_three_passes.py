#!POPCORN leaderboard triangle_multiply
"""The triangle update in CUDA for Hopper: three passes over memory, with all else fused into them.

What bounds it. The sum over k needs whole rows of pairs for one channel, and both norms need all the channels
of one pair. So left, right, mixed and the out gate are each written and read back, in float16. With x and the
result, a pair costs 8 * D + 16 * H bytes, where the floor counts only the first term. The tensor cores take
over as the limit in the sum when N is above 512, and in the projections when D is 384.

`project` normalises x and multiplies it by all five matrices, so z never reaches memory. Some warps only
normalise. Two warpgroups take z from them into registers, and pass the weights by it in slabs. At D = 128 all
the slabs stay in shared memory. At D = 384 they stream from L2 through a ring. A step leaves each value in
the same thread as its gate, so gating moves no data. The results are stored transposed, which makes each
channel a plain N by N matrix.

`mix` multiplies those matrices. It rounds a tile's sums, parks them in registers, and stores them during the
next tile's products. Two blocks need the same tile of right, so each fetches half for both.

`finish` transposes back, normalises, gates and multiplies, all in registers. It is bound by memory, which
does not serve all SMs equally fast, so its warpgroups take their tiles from a counter.

Shapes that these kernels do not take are left to PyTorch.
"""

import ctypes
import struct

import torch
import torch.nn.functional as F
from task import EPSILON
from torch.utils.cpp_extension import load_inline


def multiply_function(width: int, *, left_in_registers: bool) -> str:
    """wgmma names each register of its sums, so it is spelt out for each width."""
    count = width // 2
    registers = ", ".join(f"%{i}" for i in range(count))
    operands = ", ".join(f'"+f"(sums[{i}])' for i in range(count))
    kind, left, inputs, transposes = "uint64_t", f"%{count + 2}", '"l"(left)', "0, 0"
    if left_in_registers:
        left = "{" + ", ".join(f"%{count + 2 + i}" for i in range(4)) + "}"
        kind, inputs, transposes = "uint4", ", ".join(f'"r"(left.{it})' for it in "xyzw"), "0"
    return f"""
__device__ inline void multiply(float (&sums)[{count}], {kind} left, uint64_t right, int add) {{
    asm volatile("{{ .reg .pred add; setp.ne.b32 add, %{count + 1}, 0;"
                 "wgmma.mma_async.sync.aligned.m64n{width}k16.f32.f16.f16"
                 " {{{registers}}}, {left}, %{count}, add, 1, 1, {transposes}; }}"
                 : {operands} : "l"(right), "r"(add), {inputs});
}}"""


HEADERS = """
#include <cstdint>
#include <cuda.h>
#include <cuda_fp16.h>
"""

SOURCE = r"""
extern __shared__ __align__(1024) uint8_t shared[];

constexpr int CHANNELS = 128, TILE = 64;  // A warpgroup takes a tile of 64 pairs.
constexpr int LINE = 128;                 // The bytes of 64 halves: one row of the 128-byte swizzle.
constexpr int SLAB_BYTES = 128 * LINE;    // A slab is 128 rows of a matrix, by 64 terms.

struct Problem {
    const float *x, *mask, *in_weight, *in_bias, *projections, *out_weight, *out_bias, *output;
    float* result;
    uint8_t* slabs;
    __half *planes, *mixed;  // [left and right, channel, pair] and [channel, pair]
    uint4* gates;            // By tile, as its threads hold them.
    unsigned* tiles_taken;
    int batch, side, pairs, width;
    float epsilon;
};

__host__ __device__ constexpr int cdiv(int count, int each) { return (count + each - 1) / each; }
__device__ inline uint32_t address_of(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ inline uint32_t pack(float low, float high) {
    const __half2 two = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(two);
}
__device__ inline float2 unpack(uint32_t two) { return __half22float2(reinterpret_cast<__half2&>(two)); }

// v * sigmoid(g) = v/2 + v/2 * tanh(g/2), and tanh is one instruction. The weights are halved beforehand.
__device__ inline float gated(float half_value, float half_gate) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(half_gate));
    return half_value + half_value * half_gate;
}

template <int LANES> __device__ inline float sum_over(float x) {
#pragma unroll
    for (int step = 1; step < LANES; step *= 2) x += __shfl_xor_sync(~0u, x, step);
    return x;
}

// Subtracts the mean from a row that LANES lanes share, and returns one over its standard deviation.
template <int LANES, int COUNT> __device__ inline float centre(float4 (&row)[COUNT], float epsilon) {
    float sum = 0, squares = 0;
#pragma unroll
    for (const float4& v : row) sum += (v.x + v.y) + (v.z + v.w);
    const float share = 0.25f / LANES / COUNT, mean = sum_over<LANES>(sum) * share;
#pragma unroll
    for (float4& v : row) {
        v = {v.x - mean, v.y - mean, v.z - mean, v.w - mean};
        squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
    }
    return rsqrtf(sum_over<LANES>(squares) * share + epsilon);
}

struct Barrier {
    uint64_t state;

    __device__ void initialise(int arrivals) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(address_of(this)), "r"(arrivals) : "memory");
    }
    // Lap -1 counts as over from the start.
    __device__ void wait(int lap) {
        for (int done = 0; !done;)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2;"
                         "selp.b32 %0, 1, 0, p; }"
                         : "=r"(done) : "r"(address_of(this)), "r"(lap & 1) : "memory");
    }
    __device__ void arrive() {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(address_of(this)) : "memory");
    }
    __device__ void arrive_in_block(int rank) {
        asm volatile("{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1;"
                     "mbarrier.arrive.shared::cluster.b64 _, [at]; }"
                     :: "r"(address_of(this)), "r"(rank) : "memory");
    }
    __device__ void expect(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     :: "r"(address_of(this)), "r"(bytes) : "memory");
    }
};

// Lets the copy engine (TMA) see what this thread has written to shared memory.
__device__ inline void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
__device__ inline void sync_group(int group) {
    asm volatile("bar.sync %0, 128;" :: "r"(1 + group) : "memory");
}
__device__ inline void sync_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}
// A kernel may start while the one before it runs, and waits for it only before it reads its results.
__device__ inline void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }
__device__ inline void wait_for_last_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

__device__ inline void fetch(void* to, const void* from, int bytes, Barrier& full) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(address_of(to)), "l"(from), "r"(bytes), "r"(address_of(&full)) : "memory");
}
__device__ inline void fetch_box(void* to, const CUtensorMap& map, int3 at, Barrier& full) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];"
                 :: "r"(address_of(to)), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(address_of(&full))
                 : "memory");
}
__device__ inline void fetch_box_for_both(void* to, const CUtensorMap& map, int3 at, Barrier& full) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;"
                 :: "r"(address_of(to)), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(address_of(&full)),
                    "h"(uint16_t(0b11)) : "memory");
}
__device__ inline void store_box(const void* box, const CUtensorMap& map, int3 at) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                 "cp.async.bulk.commit_group;"
                 :: "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(address_of(box)) : "memory");
}
// Waits until all but the last PENDING of this thread's stores have left shared memory.
template <int PENDING> __device__ inline void wait_for_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(PENDING) : "memory");
}

// Swizzled lines, with 1024 bytes from one group of 8 to the next. Addresses are in units of 16 bytes.
__device__ inline uint64_t operand_at(const void* lines) {
    return 1ull << 62 | 64ull << 32 | 1ull << 16 | (address_of(lines) & 0x3FFFF) / 16;
}
__device__ inline uint64_t part_of(const uint8_t* lines, int k) { return operand_at(lines) + 2 * k; }
__device__ inline uint4 part_of(const uint4* registers, int k) { return registers[k]; }

// Starts sums = left x right^T over 64 terms, or += if `add`. Thread t of the warpgroup holds
// sums[4j + 2h + e] at row 16 (t / 32) + t % 32 / 4 + 8h and column 8j + 2 (t % 4) + e. A left operand in
// registers has the same order, with two halves to a word.
template <int COUNT, class Left>
__device__ inline void start_product(float (&sums)[COUNT], const Left* left, const uint8_t* right, bool add) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < 4; ++k) multiply(sums, part_of(left, k), part_of(right, k), add || k);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int PENDING> __device__ inline void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}
template <int PENDING = 0, int COUNT> __device__ inline void wait_for_sums(float (&sums)[COUNT]) {
    wait_for_products<PENDING>();
    // The compiler does not know that the sums change until here, and would read them early.
#pragma unroll
    for (float& sum : sums) asm volatile("" : "+f"(sum) :: "memory");
}

// Where this lane points ldmatrix or stmatrix, to transpose 16 channels of a box that has a line for each.
__device__ inline uint32_t place_in_box(const void* box, int first_channel) {
    const int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32, chunk = 2 * warp + lane / 8 % 2;
    return address_of(box) + (first_channel + lane / 16 * 8 + lane % 8) * LINE + (chunk ^ lane % 8) * 16;
}

// Rounds the matrices into swizzled slabs, in the order of their use.
__global__ void pack_weights(const Problem p) {
    let_next_kernel_start();
    const int slab = blockIdx.x / 4, row = blockIdx.x % 4 * 32 + threadIdx.x / 8, chunk = threadIdx.x % 8;
    const int step = slab / (p.width / 64), part = slab % (p.width / 64);
    const float* from;
    if (step < 5) {
        // Four steps have 64 channels of left or right, and then their gates. The fifth is the out gate.
        const int matrix = step < 4 ? step / 2 + row / 64 * 2 : 4;
        const int channel = step < 4 ? step % 2 * 64 + row % 64 : row;
        from = p.projections + (matrix * CHANNELS + channel) * p.width + 64 * part;
    } else {
        // The result's features are dealt out so that a thread of `finish` gets runs of four.
        const int feature = part / 2 * 128 + row / 16 * 16 + row % 8 / 2 * 4 + row / 8 % 2 * 2 + row % 2;
        from = p.output + feature * CHANNELS + part % 2 * 64;
    }
    const float scale = step < 5 ? 0.5f : 1.0f;
    const float4* const two = reinterpret_cast<const float4*>(from) + 2 * chunk;
    const float4 a = two[0], b = two[1];
    *reinterpret_cast<uint4*>(p.slabs + slab * SLAB_BYTES + row * LINE + (chunk ^ row % 8) * 16) = {
        pack(a.x * scale, a.y * scale), pack(a.z * scale, a.w * scale),
        pack(b.x * scale, b.y * scale), pack(b.z * scale, b.w * scale)};
    if (blockIdx.x == 0 && threadIdx.x == 0) *p.tiles_taken = 0;
}

template <int WIDTH> struct Projection {
    static constexpr bool STREAMS = WIDTH > 128;
    // A step takes PARTS slabs. When they stream, that is one lap of the ring.
    static constexpr int PARTS = WIDTH / 64, SLOTS = STREAMS ? PARTS : 5 * PARTS;
    // Each of WARPS warps normalises BATCH rows at a time, with LANES lanes to a row.
    static constexpr int WARPS = 4, BATCH = STREAMS ? 4 : 8, LANES = STREAMS ? 32 : 8;
    static constexpr int JOBS = TILE / BATCH;

    uint8_t slabs[SLOTS][SLAB_BYTES], boxes[2][2][64 * LINE], z[2][TILE][WIDTH * 2];
    Barrier slab_full[SLOTS], slab_empty[SLOTS], z_full[2], z_empty[2];

    // In each round, a block takes two neighbouring tiles.
    __device__ static int first_pair_of(unsigned tile) {
        return ((blockIdx.x + tile / 2 * gridDim.x) * 2 + tile % 2) * TILE;
    }

    __device__ void fetch_slabs(const Problem& p, int rounds) {
        wait_for_last_kernel();
        for (int i = 0; i < 5 * PARTS * (STREAMS ? rounds : 1); ++i) {
            const int slot = i % SLOTS;
            slab_empty[slot].wait(i / SLOTS - 1);
            slab_full[slot].expect(SLAB_BYTES);
            fetch(slabs[slot], p.slabs + i % (5 * PARTS) * SLAB_BYTES, SLAB_BYTES, slab_full[slot]);
        }
    }

    __device__ void normalise(const Problem& p, int rounds, int warp) {
        constexpr int PIECES = WIDTH / 4 / LANES, ABREAST = 32 / LANES, TURNS = BATCH / ABREAST;
        const int down = threadIdx.x % 32 / LANES, across = threadIdx.x % LANES;
        float4 weight[PIECES], bias[PIECES];
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            weight[i] = reinterpret_cast<const float4*>(p.in_weight)[LANES * i + across];
            bias[i] = reinterpret_cast<const float4*>(p.in_bias)[LANES * i + across];
        }
#pragma unroll 1
        for (unsigned job = warp; job < 2 * rounds * JOBS; job += WARPS) {
            const unsigned tile = job / JOBS, first = job % JOBS * BATCH;
            const float* const rows = p.x + size_t(first_pair_of(tile) + first + down) * WIDTH + 4 * across;
            float4 x[TURNS][PIECES];
#pragma unroll
            for (int i = 0; i < TURNS * PIECES; ++i) {
                float4& v = x[i / PIECES][i % PIECES];
                asm volatile("ld.global.nc.L1::no_allocate.v4.f32 {%0, %1, %2, %3}, [%4];"
                             : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                             : "l"(rows + i / PIECES * ABREAST * WIDTH + i % PIECES * 4 * LANES));
            }
            // Rows that are asked for much earlier than this are pushed out of L2 before they are read.
            const unsigned later = job + 2 * WARPS, pair = first_pair_of(later / JOBS) + later % JOBS * BATCH;
            if (threadIdx.x % 32 == 0 && pair < p.pairs)
                asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                             :: "l"(p.x + size_t(pair) * WIDTH), "n"(BATCH * WIDTH * 4) : "memory");
            __syncwarp();
            float scales[TURNS];
#pragma unroll
            for (int turn = 0; turn < TURNS; ++turn) scales[turn] = centre<LANES>(x[turn], p.epsilon);

            z_empty[tile % 2].wait(tile / 2 - 1);
#pragma unroll
            for (int i = 0; i < TURNS * PIECES; ++i) {
                const unsigned turn = i / PIECES, piece = i % PIECES, row = first + turn * ABREAST + down;
                const float4 v = x[turn][piece], w = weight[piece], b = bias[piece];
                const float s = scales[turn];
                const uint32_t swizzled = 8 * (LANES * piece + across) ^ row % 8 * 16;
                asm volatile("st.shared.v2.b32 [%0], {%1, %2};"
                             :: "r"(address_of(z[tile % 2][row]) + swizzled),
                                "r"(pack(v.x * s * w.x + b.x, v.y * s * w.y + b.y)),
                                "r"(pack(v.z * s * w.z + b.z, v.w * s * w.w + b.w)) : "memory");
            }
            z_full[tile % 2].arrive();
        }
    }

    __device__ void start_step(float (&sums)[64], const uint4* rows, int round, int step) {
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            const int slot = STREAMS ? part : step * PARTS + part;
            slab_full[slot].wait(STREAMS ? 5 * round + step : 0);
            start_product(sums, rows + 4 * part, slabs[slot], part > 0);
            if (STREAMS && part) {
                // This product stays in flight. The one before is done, and its slot is free.
                wait_for_products<1>();
                if (threadIdx.x % 32 == 0) slab_empty[part - 1].arrive();
            }
        }
    }

    __device__ void multiply_tiles(const Problem& p, const CUtensorMap& planes, int rounds, int group) {
        const int thread = threadIdx.x % 128, warp = thread / 32, lane = thread % 32;
        for (int round = 0; round < rounds; ++round) {
            const int first_pair = first_pair_of(2 * round + group), pair = first_pair + 16 * warp + lane / 4;
            const float kept[2] = {p.mask[pair], p.mask[pair + 8]};
            uint4 rows[WIDTH / 16];
            z_full[group].wait(round);
#pragma unroll
            for (int k = 0; k < WIDTH / 16; ++k) {
                const uint32_t swizzled = k / 4 * LINE + ((k % 4 * 2 + lane / 16) ^ lane % 8) * 16;
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                             : "=r"(rows[k].x), "=r"(rows[k].y), "=r"(rows[k].z), "=r"(rows[k].w)
                             : "r"(address_of(z[group][16 * warp + lane % 16]) + swizzled) : "memory");
            }
            z_empty[group].arrive();

            const auto store = [&](const float (&sums)[64], int step) {
                if (step == 4) {
#pragma unroll
                    for (int k = 0; k < 8; ++k) {
                        const auto two = [&](int i) {
                            return pack(gated(0.5f, sums[8 * k + i]), gated(0.5f, sums[8 * k + i + 1]));
                        };
                        __stcs(p.gates + size_t(first_pair) * 16 + 128 * k + thread,
                               {two(0), two(2), two(4), two(6)});
                    }
                    return;
                }
                const uint8_t* const box = boxes[group][step % 2];
#pragma unroll
                for (int k = 0; k < 4; ++k) {
                    const auto two = [&](int i) {
                        const float* const v = sums + 8 * k + i, keep = kept[i / 2 % 2];
                        return pack(gated(v[0] * keep, v[32]), gated(v[1] * keep, v[33]));
                    };
                    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                                 :: "r"(place_in_box(box, 16 * k)),
                                    "r"(two(0)), "r"(two(2)), "r"(two(4)), "r"(two(6)) : "memory");
                }
                // The last store must have left the other box before anyone goes on to fill it.
                if (thread == 0) wait_for_stores<0>();
                publish();
                sync_group(group);
                if (thread == 0) store_box(box, planes, {first_pair, 64 * step, 0});
            };

            if constexpr (STREAMS) {
#pragma unroll 1
                for (int step = 0; step < 5; ++step) {
                    float sums[64];
                    start_step(sums, rows, round, step);
                    wait_for_sums(sums);
                    if (lane == 0) slab_empty[PARTS - 1].arrive();
                    store(sums, step);
                }
            } else {
                // A narrow z leaves room for a second set of sums, so one is stored while the other grows.
                float sums[2][64];
                start_step(sums[0], rows, round, 0);
#pragma unroll
                for (int step = 0; step < 4; ++step) {
                    start_step(sums[(step + 1) % 2], rows, round, step + 1);
                    wait_for_sums<PARTS>(sums[step % 2]);
                    store(sums[step % 2], step);
                }
                wait_for_sums(sums[0]);
                store(sums[0], 4);
            }
        }
        // A block's shared memory must outlive its stores.
        if (thread == 0) wait_for_stores<0>();
    }
};

template <int WIDTH>
__global__ __launch_bounds__(512, 1)
void project(const __grid_constant__ CUtensorMap planes, const Problem p) {
    auto& s = *reinterpret_cast<Projection<WIDTH>*>(shared);
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    const int rounds = cdiv(p.pairs / (2 * TILE) - blockIdx.x, gridDim.x);
    if (threadIdx.x == 0) {
        for (int i = 0; i < s.SLOTS; ++i) s.slab_full[i].initialise(1), s.slab_empty[i].initialise(8);
        for (int i = 0; i < 2; ++i) s.z_full[i].initialise(32 * s.JOBS), s.z_empty[i].initialise(128);
        publish();
    }
    __syncthreads();
    // The warpgroups that multiply take registers from the other two.
    if (warp < 8) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 192;");
        s.multiply_tiles(p, planes, rounds, warp / 4);
    } else if (warp < 12) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 104;");
        s.normalise(p, rounds, warp - 8);
    } else {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
        if (threadIdx.x == 384) s.fetch_slabs(p, rounds);
    }
}

struct Mixing {
    // A slot has 128 rows of left and 256 of right. Each warp stores 16 x 64 sums at a time, from two boxes.
    uint8_t slots[4][3][SLAB_BYTES], boxes[8][2][16 * LINE];
    Barrier full[4], empty[4];
};

__global__ __cluster_dims__(2) __launch_bounds__(384, 1)
void mix(const __grid_constant__ CUtensorMap planes, const __grid_constant__ CUtensorMap mixed,
         const Problem p) {
    auto& s = *reinterpret_cast<Mixing*>(shared);
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32, rank = blockIdx.x % 2;
    const int across = cdiv(p.side, 256), tiles = p.batch * CHANNELS * across * across;
    const int steps = cdiv(p.side, 64);
    // The batch is taken backwards: `project` left its end in L2, and `finish` starts with its beginning.
    const auto corner_of = [&](int tile) {
        const int matrix = tile / (across * across);
        return int3{tile % across * 256, tile / across % across * 256 + 128 * rank,
                    matrix % CHANNELS * p.batch + p.batch - 1 - matrix / CHANNELS};
    };
    if (threadIdx.x == 256) {
        asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" :: "l"(&planes), "l"(&mixed));
        for (int i = 0; i < 4; ++i) s.full[i].initialise(1), s.empty[i].initialise(16);
        publish();
    }
    sync_cluster();

    unsigned at = 0;
    if (warp >= 8) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 256) {
            wait_for_last_kernel();
            let_next_kernel_start();
            for (int tile = blockIdx.x / 2; tile < tiles; tile += gridDim.x / 2) {
                const int3 corner = corner_of(tile);
                for (int k = 0; k < p.side; k += 64, ++at) {
                    const int3 half = {k, corner.x + 128 * rank, corner.z + p.batch * CHANNELS};
                    s.empty[at % 4].wait(at / 4 - 1);
                    s.full[at % 4].expect(3 * SLAB_BYTES);
                    fetch_box(s.slots[at % 4][0], planes, {k, corner.y, corner.z}, s.full[at % 4]);
                    fetch_box_for_both(s.slots[at % 4][1 + rank], planes, half, s.full[at % 4]);
                }
            }
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        float sums[128];
        uint32_t parked[64];
        int3 last{0, 0, -1};
        // Stores the parked quarters from `begin` up to `end`. The loop gives the registers fixed indices.
        const auto store_parked = [&](int begin, int end) {
#pragma unroll
            for (int part = 0; part < 4; ++part) {
                if (last.z < 0 || part < begin || part >= end) continue;
                const uint8_t* const box = s.boxes[warp][part % 2];
                if (lane == 0) wait_for_stores<1>();
                __syncwarp();
#pragma unroll
                for (int chunk = 0; chunk < 8; chunk += 2) {
                    const uint32_t* const v = parked + 16 * part + 2 * chunk;
                    const uint32_t swizzled = lane % 16 * LINE + ((chunk + lane / 16) ^ lane % 8) * 16;
                    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                                 :: "r"(address_of(box) + swizzled),
                                    "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]) : "memory");
                }
                publish();
                __syncwarp();
                if (lane == 0) store_box(box, mixed, {last.x + 64 * part, last.y + 16 * warp, last.z});
            }
        };
        for (int tile = blockIdx.x / 2; tile < tiles; tile += gridDim.x / 2) {
            for (int step = 0; step < steps; ++step, ++at) {
                s.full[at % 4].wait(at / 4);
                start_product(sums, s.slots[at % 4][0] + warp / 4 * 64 * LINE, s.slots[at % 4][1], step > 0);
                wait_for_products<1>();
                if (step && lane < 2) s.empty[(at - 1) % 4].arrive_in_block(lane);
                store_parked(step, step + 1);
            }
            store_parked(steps, 4);
            wait_for_sums(sums);
            if (lane < 2) s.empty[(at - 1) % 4].arrive_in_block(lane);
#pragma unroll
            for (int i = 0; i < 64; ++i) parked[i] = pack(sums[2 * i], sums[2 * i + 1]);
            last = corner_of(tile);
        }
        store_parked(0, 4);
        if (lane == 0) wait_for_stores<0>();
    }
    // A block's shared memory must outlive its partner's last arrivals.
    __syncwarp();
    sync_cluster();
}

template <int WIDTH> struct Finishing {
    uint8_t slabs[WIDTH / 64][SLAB_BYTES], mixed[3][CHANNELS * LINE];
    uint4 gates[3][8][128];
    float4 affine[CHANNELS / 2];  // Two channels' weights, and then their biases.
    Barrier slabs_full, full[3];
    int first_pair[3];
};

__device__ inline uint4 load_transposed(const void* box, int first_channel) {
    uint4 v;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(place_in_box(box, first_channel))
                 : "memory");
    return v;
}

template <int WIDTH>
__global__ __launch_bounds__(384, 1)
void finish(const __grid_constant__ CUtensorMap mixed, const Problem p) {
    auto& s = *reinterpret_cast<Finishing<WIDTH>*>(shared);
    const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), thread = threadIdx.x % 128, lane = thread % 32;
    const auto request = [&](int tile) {
        const int first_pair = s.first_pair[group] = tile * TILE;
        if (first_pair >= p.pairs) return s.full[group].arrive();
        s.full[group].expect(2 * CHANNELS * LINE);
        fetch_box(s.mixed[group], mixed, {first_pair, 0, 0}, s.full[group]);
        fetch(s.gates[group], p.gates + size_t(first_pair) * 16, CHANNELS * LINE, s.full[group]);
    };
    if (thread == 0) {
        asm volatile("prefetch.tensormap [%0];" :: "l"(&mixed));
        s.full[group].initialise(1);
        if (group == 0) s.slabs_full.initialise(1);
        publish();
        wait_for_last_kernel();
        request(3 * blockIdx.x + group);
        if (group == 0) {
            s.slabs_full.expect(sizeof s.slabs);
            fetch(s.slabs, p.slabs + 5 * sizeof s.slabs, sizeof s.slabs, s.slabs_full);
        }
    }
    if (const int c = 2 * (threadIdx.x - 32); c >= 0 && c < CHANNELS)
        s.affine[c / 2] = {p.out_weight[c], p.out_weight[c + 1], p.out_bias[c], p.out_bias[c + 1]};
    __syncthreads();
    s.slabs_full.wait(0);

    for (int lap = 0;; ++lap) {
        const int next = thread == 0 ? 3 * gridDim.x + atomicInc(p.tiles_taken, ~0u) : 0;
        s.full[group].wait(lap);
        const int first_pair = s.first_pair[group];
        if (first_pair >= p.pairs) break;

        float4 rows[2][8];
#pragma unroll
        for (int k = 0; k < 8; ++k) {
            const uint4 v = load_transposed(s.mixed[group], 16 * k);
            rows[0][k] = {unpack(v.x).x, unpack(v.x).y, unpack(v.z).x, unpack(v.z).y};
            rows[1][k] = {unpack(v.y).x, unpack(v.y).y, unpack(v.w).x, unpack(v.w).y};
        }
        const float scales[2] = {centre<4>(rows[0], p.epsilon), centre<4>(rows[1], p.epsilon)};
        uint4 left[8];
#pragma unroll
        for (int k = 0; k < 8; ++k) {
            const auto two = [&](int h, int j, uint32_t gates) {
                const float4 a = s.affine[8 * k + 4 * j + lane % 4], v = rows[h][k];
                return pack(((j ? v.z : v.x) * scales[h] * a.x + a.z) * unpack(gates).x,
                            ((j ? v.w : v.y) * scales[h] * a.y + a.w) * unpack(gates).y);
            };
            const uint4 g = s.gates[group][k][thread];
            left[k] = {two(0, 0, g.x), two(1, 0, g.y), two(0, 1, g.z), two(1, 1, g.w)};
        }
        // The tile is in registers, so the next can be on its way.
        sync_group(group);
        if (thread == 0) request(next);
        __syncwarp();

        float* const out = p.result + size_t(first_pair + thread / 32 * 16 + lane / 4) * WIDTH + lane % 4 * 4;
#pragma unroll 1
        for (int piece = 0; piece < WIDTH / 128; ++piece) {
            float sums[64];
            start_product(sums, left, s.slabs[2 * piece], false);
            start_product(sums, left + 4, s.slabs[2 * piece + 1], true);
            wait_for_sums(sums);
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                const float* const v = sums + i % 8 * 8 + i / 8 * 2;
                asm volatile("st.global.v4.f32 [%0], {%1, %2, %3, %4};"
                             :: "l"(out + i / 8 * 8 * WIDTH + 128 * piece + i % 8 * 16),
                                "f"(v[0]), "f"(v[1]), "f"(v[4]), "f"(v[5]) : "memory");
            }
        }
    }
}

// Describes a stack of matrices to the copy engine, in boxes of 64 columns. A failure is left in `status`.
static CUtensorMap map_of(__half* stack, int count, int rows, int columns, int box_rows, int& status) {
    static const auto encode = [] {
        void* found = nullptr;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
        return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
    }();
    const cuuint64_t sizes[] = {cuuint64_t(columns), cuuint64_t(rows), cuuint64_t(count)};
    const cuuint64_t pitches[] = {2 * sizes[0], 2 * sizes[0] * sizes[1]};
    const cuuint32_t box[] = {64, cuuint32_t(box_rows), 1}, steps[] = {1, 1, 1};
    CUtensorMap map;
    if (const int failure = encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 3, stack, sizes, pitches, box,
                                   steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE))
        status = failure;
    return map;
}

template <int WIDTH> static int launch_all(const Problem& p, int sms, cudaStream_t stream) {
    // `mix` sees a matrix for each channel and item. The other two see a row of pairs for each channel.
    int status = 0;
    const CUtensorMap plane_rows = map_of(p.planes, 1, 2 * CHANNELS, p.pairs, 64, status);
    const CUtensorMap planes = map_of(p.planes, 2 * CHANNELS * p.batch, p.side, p.side, 128, status);
    const CUtensorMap mixed = map_of(p.mixed, CHANNELS * p.batch, p.side, p.side, 16, status);
    const CUtensorMap mixed_rows = map_of(p.mixed, 1, CHANNELS, p.pairs, CHANNELS, status);
    const auto launch_early = [&](auto kernel, int blocks, int threads, size_t bytes, const auto&... maps) {
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
        cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
        early.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), bytes, stream, &early, 1};
        if (!status) status = cudaLaunchKernelEx(&config, kernel, maps..., p);
    };
    pack_weights<<<4 * 6 * WIDTH / 64, 256, 0, stream>>>(p);
    launch_early(project<WIDTH>, min(sms, p.pairs / (2 * TILE)), 512, sizeof(Projection<WIDTH>), plane_rows);
    launch_early(mix, sms / 2 * 2, 384, sizeof(Mixing), planes, mixed);
    launch_early(finish<WIDTH>, sms, 384, sizeof(Finishing<WIDTH>), mixed_rows);
    return status ? status : cudaGetLastError();
}

extern "C" int launch(const Problem& p, int sms, cudaStream_t stream) {
    return (p.width == 128 ? launch_all<128> : launch_all<384>)(p, sms, stream);
}
"""

MULTIPLY = multiply_function(128, left_in_registers=True) + multiply_function(256, left_in_registers=False)
LIBRARY = load_inline(
    "triangle_multiply_hopper",
    "",
    cuda_sources=[HEADERS, MULTIPLY, SOURCE],
    extra_cuda_cflags=["-gencode=arch=compute_90a,code=sm_90a"],
    no_implicit_headers=True,
    is_python_module=False,
)
launch = ctypes.CDLL(LIBRARY).launch
launch.argtypes = [ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p]


def in_pytorch(data: tuple[torch.Tensor, ...]) -> torch.Tensor:
    x, mask, in_weight, in_bias, projections, out_weight, out_bias, output = data
    z = F.layer_norm(x, in_weight.shape, in_weight, in_bias, EPSILON)
    projected = torch.einsum("bikd,phd->pbikh", z, projections)
    left, right = projected[:2] * projected[2:4].sigmoid() * mask[..., None]
    mixed = torch.einsum("bikh,bjkh->bijh", left, right)
    normalised = F.layer_norm(mixed, out_weight.shape, out_weight, out_bias, EPSILON)
    return (normalised * projected[4].sigmoid()) @ output.T


def custom_kernel(data: tuple[torch.Tensor, ...]) -> torch.Tensor:
    x, mask, *_, output = data
    (batch, side, _), pairs, (width, channels) = mask.shape, mask.numel(), output.shape
    # With N a multiple of 16, the pairs fill whole rounds of two tiles, and rows start on 16 bytes.
    aligned = side % 16 == 0 and all(it.data_ptr() % 16 == 0 for it in data)
    if not (aligned and pairs and width in (128, 384) and channels == 128):
        return in_pytorch(data)
    result = torch.empty_like(x)
    sizes = 6 * width, 2 * pairs, pairs, pairs, 1  # slabs, planes, mixed, gates, tiles_taken
    scratch = [x.new_empty(size, channels, dtype=torch.float16) for size in sizes]
    pointers = [it.data_ptr() for it in (*data, result, *scratch)]
    problem = struct.pack(f"{len(pointers)}P4if0P", *pointers, batch, side, pairs, width, EPSILON)
    sms = torch.cuda.get_device_properties(x.device).multi_processor_count
    if status := launch(problem, sms, torch.cuda.current_stream().cuda_stream):
        raise RuntimeError(f"The launch failed with CUDA error {status}.")
    return result
