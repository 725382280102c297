#!POPCORN leaderboard paged_decode_attention
"""Decode attention in one CUDA kernel: every SM reads an equal share of the pages, and never pauses.

What bounds it. Memory: each cached key and value is read once. `triton_split` streams as fast as a bare read
too, and loses its microseconds at the two ends, to sequences of unequal length and to a second kernel.

Equal shares. Lay all the sequences' pages end to end, and cut that line into one share for each block. A
share may hold several sequences, or part of one. The lengths are on the GPU, so each block finds its cuts.

Never pausing. A block's warps take its pages in turn. Each copies them into a ring of its own, ahead of
its arithmetic and across the ends of sequences, so its loads need no barrier.

No second kernel. The block that has a sequence's first page writes its answer, and those that have the rest
post their sums to it. They do that first and it collects them last, so it seldom waits. A posted word carries
its own weight, which is never zero: that tells that it has come, with no flag and no fence. The reader clears
the word for the next call, so two calls must not run at once.

The rings and the fetching ahead need Hopper. Other sizes and float32 take a plain kernel, which states the
same sums in a few lines.
"""

import ctypes
import functools

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cstdint>
#include <cub/block/block_scan.cuh>
#include <cuda_bf16.h>

constexpr int WARPS = 8, STAGES = 2, THREADS = 32 * WARPS;
constexpr int DIM = 128, PAGE = 16, MOST_GROUP = 8, MOST_SEQUENCES = 1024;
constexpr int CHUNKS = DIM / 8, PAIRS = DIM / 2, QUADS = DIM / 4;  // A row, in 8, 2 and 4 features.
constexpr int COLLECTED_AT_ONCE = 16;
constexpr int PAGES_AHEAD = 4;  // For each share. About 4 MB in all, which memory delivers in the wait.

struct Problem {
    const void *q, *k_pool, *v_pool;
    const int *table, *lens;
    void *out, *posts;
    int batch, kv_heads, group, dim, page_len, cols;
    float scale;  // Of the scores, for powers of two.
};

// Four features' attention over some positions. The sums and the total are relative to the largest score.
struct Part {
    float4 sums = {};
    float largest = -1e30f, total = 0;
};

// The largest score is found first, so that no part's weight waits for another's.
template <int COUNT>
__device__ inline Part merged(const Part (&parts)[COUNT]) {
    Part sum;
#pragma unroll
    for (const Part& part : parts) sum.largest = fmaxf(sum.largest, part.largest);
#pragma unroll
    for (const Part& part : parts) {
        const float weight = exp2f(part.largest - sum.largest);
        sum.sums.x += weight * part.sums.x, sum.sums.y += weight * part.sums.y;
        sum.sums.z += weight * part.sums.z, sum.sums.w += weight * part.sums.w;
        sum.total += weight * part.total;
    }
    return sum;
}

// A total is at least 1, except for an empty sequence, which gives zeros.
__device__ inline float4 answer(Part part) {
    const float scale = __fdividef(1, fmaxf(part.total, 1));
    return {part.sums.x * scale, part.sums.y * scale, part.sums.z * scale, part.sums.w * scale};
}

__device__ inline uint32_t rounded(float first, float second) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<const uint32_t&>(pair);
}

template <typename T>
__global__ void attend_plainly(Problem p) {
    const int sequence = blockIdx.x / p.group / p.kv_heads, kv_head = blockIdx.x / p.group % p.kv_heads;
    const int feature = min(blockIdx.y * 32 + threadIdx.x, p.dim - 1);
    const T* query = (const T*)p.q + (size_t)blockIdx.x * p.dim;
    Part part;
    for (int at = 0; at < p.lens[sequence]; ++at) {
        const size_t page = p.table[(size_t)sequence * p.cols + at / p.page_len];
        const size_t row = ((page * p.page_len + at % p.page_len) * p.kv_heads + kv_head) * p.dim;
        float score = 0;
        for (int i = threadIdx.x; i < p.dim; i += 32)
            score += float(query[i]) * float(((const T*)p.k_pool)[row + i]);
        for (int apart = 16; apart; apart /= 2) score += __shfl_xor_sync(~0u, score, apart);
        const float value = ((const T*)p.v_pool)[row + feature];
        part = merged<2>({part, {{value}, __fmul_rn(score, p.scale), 1}});
    }
    ((T*)p.out)[(size_t)blockIdx.x * p.dim + feature] = T(answer(part).x);
}

using Scan = cub::BlockScan<int, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
struct Page {
    uint4 keys[PAGE][CHUNKS], values[PAGE][CHUNKS];
};
struct Shared {
    Page rings[WARPS][STAGES];
    float2 sums[WARPS][MOST_GROUP][PAIRS + 4];  // Padded, so that neighbouring heads use different banks.
    float2 weights[WARPS][MOST_GROUP];
    int lens[MOST_SEQUENCES];
    int starts[MOST_SEQUENCES + 1];  // Each sequence's place on the line of pages.
    Scan::TempStorage scan;
};

__device__ inline void lay_out_pages(const Problem& p, Shared& s) {
    for (int first = 0, before = 0; first < p.batch; first += THREADS) {
        const int sequence = first + threadIdx.x;
        // An empty sequence gets a page too, so that some block writes its zeros.
        int pages = 0, sum;
        if (sequence < p.batch) pages = max(1, ((s.lens[sequence] = p.lens[sequence]) + PAGE - 1) / PAGE);
        Scan(s.scan).InclusiveSum(pages, pages, sum);
        if (sequence < p.batch) s.starts[sequence + 1] = before + pages;
        if (sequence == 0) s.starts[0] = 0;
        before += sum;
        __syncthreads();
    }
}

// The first loads must wait for the lengths, and then for the table. Meanwhile memory would be idle, so fetch
// into L2 the table, and the pages in its first columns, which nearly every sequence uses.
__device__ inline void fetch_ahead(const Problem& p) {
    const int block = blockIdx.y * gridDim.x + blockIdx.x, blocks = gridDim.x * gridDim.y;
    const int entries = p.batch * p.cols, page_bytes = p.kv_heads * sizeof(Page::keys);
    for (int at = 32 * (block + blocks * threadIdx.x); at < entries; at += 32 * blocks * THREADS)
        asm volatile("prefetch.global.L2 [%0];" :: "l"(p.table + at));
    // By the last warp, since the first is waiting for the lengths.
    const int nth = block + blocks * (THREADS - 1 - threadIdx.x);
    if (nth >= min(PAGES_AHEAD * gridDim.y, entries)) return;
    const size_t offset = (size_t)p.table[nth % p.batch * p.cols + nth / p.batch] * page_bytes;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %2; cp.async.bulk.prefetch.L2.global [%1], %2;"
                 :: "l"((const char*)p.k_pool + offset), "l"((const char*)p.v_pool + offset),
                    "r"(page_bytes));
}

__device__ inline int sequence_at(const Shared& s, int batch, int place) {
    int found = 0;
    for (int step = 1 << (31 - __clz(batch)); step; step /= 2)
        if (found + step < batch && s.starts[found + step] <= place) found += step;
    return found;
}

__device__ inline uint32_t address_of(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Rows are 256 bytes apart, and so in the same banks. Each therefore keeps its chunks in a different order.
__device__ inline int swizzled(int row, int chunk) { return chunk ^ (row % 8); }

__device__ inline void start_copy(const Problem& p, Page& target, size_t page, int rows) {
    // Pages leave L2 first, so that they do not push the posted sums out to memory.
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    const int chunk = threadIdx.x % CHUNKS;
    const size_t row_chunks = p.kv_heads * CHUNKS;
    size_t source = (page * PAGE + threadIdx.x / CHUNKS % 2) * row_chunks + blockIdx.x * CHUNKS + chunk;
#pragma unroll
    for (int i = 0; i < PAGE / 2; ++i, source += 2 * row_chunks) {
        const int row = 2 * i + threadIdx.x / CHUNKS % 2;
        // Rows past the end may hold NaN, which a weight of zero would not cancel. They arrive as zeros.
        asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %4, %5;"
                     "cp.async.cg.shared.global.L2::cache_hint [%2], [%3], 16, %4, %5;"
                     :: "r"(address_of(&target.keys[row][swizzled(row, chunk)])),
                        "l"((const uint4*)p.k_pool + source),
                        "r"(address_of(&target.values[row][swizzled(row, chunk)])),
                        "l"((const uint4*)p.v_pool + source), "r"(row < rows ? 16 : 0), "l"(policy)
                     : "memory");
    }
}

// 16 rows of 16 features, as four 8 x 8 matrices: the first 8 rows' two, and then the other rows' two.
template <bool TRANSPOSED>
__device__ inline uint4 load_tile(const uint4 (&rows)[PAGE][CHUNKS], int tile) {
    const int lane = threadIdx.x % 32, row = lane / 16 * 8 + lane % 8;
    const uint32_t address = address_of(&rows[row][swizzled(row, 2 * tile + lane / 8 % 2)]);
    uint4 m;
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(address) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(address) : "memory");
    return m;
}

// The rows of the product are a group's heads. The tensor cores want 16, and the other 8 are zeros.
__device__ inline void multiply(float2& sums, uint2 left, uint32_t right_low, uint32_t right_high) {
    asm("{ .reg .f32 unused<2>; mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        " {%0, %1, unused0, unused1}, {%2, %6, %3, %6}, {%4, %5}, {%0, %1, %7, %7}; }"
        : "+f"(sums.x), "+f"(sums.y)
        : "r"(left.x), "r"(left.y), "r"(right_low), "r"(right_high), "r"(0), "f"(0.f));
}

// Four lanes serve each head. Of every 8 features, or 8 positions, each of them holds a pair.
struct Queries {
    uint2 tiles[DIM / 16];
};
struct Running {
    float2 sums[CHUNKS] = {};
    float largest = -1e30f, total = 0;
};

__device__ inline Queries load_queries(const Problem& p, int sequence) {
    const int head = (sequence * p.kv_heads + blockIdx.x) * p.group + min(threadIdx.x % 32 / 4, p.group - 1);
    const uint32_t* pairs = (const uint32_t*)p.q + (size_t)head * PAIRS + threadIdx.x % 4;
    Queries queries;
#pragma unroll
    for (int i = 0; i < DIM / 16; ++i) queries.tiles[i] = {pairs[8 * i], pairs[8 * i + 4]};
    return queries;
}

__device__ inline void attend(Running& r, const Queries& queries, const Page& page, int rows, float scale) {
    float2 scores[2] = {};
#pragma unroll
    for (int i = 0; i < DIM / 16; ++i) {
        const uint4 keys = load_tile<false>(page.keys, i);
        multiply(scores[0], queries.tiles[i], keys.x, keys.y);
        multiply(scores[1], queries.tiles[i], keys.z, keys.w);
    }
    float largest = r.largest;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        const int row = 8 * half + threadIdx.x % 4 * 2;
        scores[half].x = row < rows ? scores[half].x * scale : -INFINITY;
        scores[half].y = row + 1 < rows ? scores[half].y * scale : -INFINITY;
        largest = fmaxf(largest, fmaxf(scores[half].x, scores[half].y));
    }
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 1));
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 2));
    const float shrink = exp2f(r.largest - largest);
    r.largest = largest, r.total *= shrink;
    const auto weights_of = [&](float2 pair) {
        const float first = exp2f(pair.x - largest), second = exp2f(pair.y - largest);
        r.total += first + second;
        return rounded(first, second);
    };
    const uint2 weights = {weights_of(scores[0]), weights_of(scores[1])};
#pragma unroll
    for (int i = 0; i < CHUNKS; ++i) r.sums[i].x *= shrink, r.sums[i].y *= shrink;
#pragma unroll
    for (int i = 0; i < DIM / 16; ++i) {
        const uint4 values = load_tile<true>(page.values, i);
        multiply(r.sums[2 * i], weights, values.x, values.z);
        multiply(r.sums[2 * i + 1], weights, values.y, values.w);
    }
}

// A part in 128 bits, with its sums in bfloat16. A relaxed access of that size is atomic, so a reader sees
// all of a post or none of it.
struct __align__(16) Post {
    uint32_t low = 0, high = 0;
    float largest = -1e30f, total = 0;
};

__device__ inline void post(Post* slot, Post word) {
    asm volatile("{ .reg .b128 word; mov.b128 word, {%1, %2, %3, %4}; st.relaxed.gpu.b128 [%0], word; }"
                 :: "l"(slot), "r"(word.low), "r"(word.high), "f"(word.largest), "f"(word.total));
}

__device__ inline Post peek(const Post* slot) {
    Post word;
    asm volatile("{ .reg .b128 word; ld.relaxed.gpu.b128 word, [%4]; mov.b128 {%0, %1, %2, %3}, word; }"
                 : "=r"(word.low), "=r"(word.high), "=f"(word.largest), "=f"(word.total) : "l"(slot));
    return word;
}

__device__ inline Part unpacked(Post word) {
    const auto first = [](uint32_t pair) { return __uint_as_float(pair << 16); };
    const auto second = [](uint32_t pair) { return __uint_as_float(pair & 0xffff0000); };
    const float4 sums = {first(word.low), second(word.low), first(word.high), second(word.high)};
    return {sums, word.largest, word.total};
}

// Adds the posts in the `count` slots after `own`, once they have come. One trip fetches many.
__device__ inline Part collect(Part part, Post* own, int count) {
    for (; count > 0; count -= COLLECTED_AT_ONCE, own += COLLECTED_AT_ONCE * THREADS) {
        Post words[COLLECTED_AT_ONCE];
        for (float least = 0; least == 0;) {
#pragma unroll
            for (int i = 0; i < COLLECTED_AT_ONCE; ++i)
                if (i < count) words[i] = peek(own + (i + 1) * THREADS);
            // Last first, or the compiler waits for some of the loads before it starts the rest.
            least = 1;
#pragma unroll
            for (int i = COLLECTED_AT_ONCE - 1; i >= 0; --i)
                if (i < count) least = fminf(least, words[i].total);
        }
        Part parts[COLLECTED_AT_ONCE + 1] = {part};
#pragma unroll
        for (int i = 0; i < COLLECTED_AT_ONCE; ++i) parts[i + 1] = unpacked(words[i]);
        part = merged(parts);
#pragma unroll 1
        for (int i = 0; i < min(count, COLLECTED_AT_ONCE); ++i) post(own + (i + 1) * THREADS, {});
    }
    return part;
}

__global__ void __launch_bounds__(THREADS) attend_to_share(Problem p) {
    extern __shared__ __align__(128) uint8_t memory[];
    Shared& s = *reinterpret_cast<Shared*>(memory);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    // Backwards, so that a block waits only for those that were started before it.
    const int share = gridDim.y - 1 - blockIdx.y;
    fetch_ahead(p);
    lay_out_pages(p, s);
    const int share_pages = (s.starts[p.batch] + gridDim.y - 1) / gridDim.y;
    const int begin = share * share_pages, end = min(begin + share_pages, s.starts[p.batch]);
    if (begin >= end) return;

    int asked = 0, used = 0, lanes_page, lanes_rows;
    const auto ask_for_page = [&] {
        const int place = begin + warp + WARPS * asked;
        if (place < end) {
            // The lanes look up the warp's next 32 pages together.
            if (asked % 32 == 0) {
                const int ahead = min(place + WARPS * lane, end - 1);
                const int sequence = sequence_at(s, p.batch, ahead), column = ahead - s.starts[sequence];
                lanes_page = p.table[(size_t)sequence * p.cols + column];
                lanes_rows = s.lens[sequence] - PAGE * column;
            }
            const int page = __shfl_sync(~0u, lanes_page, asked), rows = __shfl_sync(~0u, lanes_rows, asked);
            start_copy(p, s.rings[warp][asked % STAGES], page, rows);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
        ++asked;
    };
    int sequence = sequence_at(s, p.batch, begin);
    Queries coming = load_queries(p, sequence);
#pragma unroll 1
    while (asked < STAGES) ask_for_page();

    for (; s.starts[sequence] < end; ++sequence) {
        const int start = s.starts[sequence], stop = s.starts[sequence + 1];
        const Queries queries = coming;
        if (stop < end) coming = load_queries(p, sequence + 1);
        Running r;
        for (int place; (place = begin + warp + WARPS * used) < min(stop, end); ++used) {
            asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 1) : "memory");
            __syncwarp();
            const int rows = s.lens[sequence] - PAGE * (place - start);
            attend(r, queries, s.rings[warp][used % STAGES], rows, p.scale);
            __syncwarp();
            ask_for_page();
        }
        r.total += __shfl_xor_sync(~0u, r.total, 1);
        r.total += __shfl_xor_sync(~0u, r.total, 2);
        if (lane % 4 == 0) s.weights[warp][lane / 4] = {r.largest, r.total};
#pragma unroll
        for (int i = 0; i < CHUNKS; ++i) s.sums[warp][lane / 4][4 * i + lane % 4] = r.sums[i];
        __syncthreads();

        static_assert(MOST_GROUP * QUADS == THREADS);
        if (const int head = threadIdx.x / QUADS, quad = threadIdx.x % QUADS; head < p.group) {
            Part parts[WARPS];
#pragma unroll
            for (int i = 0; i < WARPS; ++i) {
                const float2 weights = s.weights[i][head];
                parts[i] = {((const float4*)s.sums[i][head])[quad], weights.x, weights.y};
            }
            const Part part = merged(parts);
            Post* slot = (Post*)p.posts + (blockIdx.x * gridDim.y + share) * THREADS + threadIdx.x;
            if (start < begin) {
                // Even if every score was -inf, the reader must see that this has come.
                post(slot, {rounded(part.sums.x, part.sums.y), rounded(part.sums.z, part.sums.w),
                            part.largest, fmaxf(part.total, 1)});
            } else {
                const float4 out = answer(collect(part, slot, (stop - 1) / share_pages - share));
                const size_t first_quad = (size_t)(sequence * p.kv_heads + blockIdx.x) * p.group * QUADS;
                ((uint2*)p.out)[first_quad + threadIdx.x] = {rounded(out.x, out.y), rounded(out.z, out.w)};
            }
        }
        __syncthreads();
    }
}

extern "C" int launch(const void* q, const void* k_pool, const void* v_pool, const int* table,
                      const int* lens, void* out, void* posts, cudaStream_t stream, int batch, int kv_heads,
                      int group, int dim, int page_len, int cols, int is_float32, int blocks) {
    const float scale = 1.4426950408889634 / sqrt(double(dim));
    const Problem p{q, k_pool, v_pool, table, lens, out, posts,
                    batch, kv_heads, group, dim, page_len, cols, scale};
    if (is_float32 || dim != DIM || page_len != PAGE || group > MOST_GROUP || batch > MOST_SEQUENCES) {
        const auto kernel = is_float32 ? attend_plainly<float> : attend_plainly<__nv_bfloat16>;
        kernel<<<dim3(batch * kv_heads * group, (dim + 31) / 32), 32, 0, stream>>>(p);
    } else {
        cudaFuncSetAttribute(attend_to_share, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared));
        // Heads first, so that blocks which run together read the same pages.
        attend_to_share<<<dim3(kv_heads, max(1, blocks / kv_heads)), THREADS, sizeof(Shared), stream>>>(p);
    }
    return cudaGetLastError();
}
"""

LIBRARY = load_inline(
    "paged_attention_shares",
    "",
    cuda_sources=SOURCE,
    extra_cuda_cflags=["-U__CUDA_NO_BFLOAT16_CONVERSIONS__", "--use_fast_math"],
    no_implicit_headers=True,
    is_python_module=False,
)
launch = ctypes.CDLL(LIBRARY).launch
launch.argtypes = [ctypes.c_void_p] * 8 + [ctypes.c_int] * 8
POSTED_FLOATS = 256 * 4


@functools.cache
def posts_for(device: torch.device) -> torch.Tensor:
    """A row for each block. Every call leaves it cleared."""
    blocks = torch.cuda.get_device_properties(device).multi_processor_count
    return torch.zeros(blocks, POSTED_FLOATS, dtype=torch.float32, device=device)


def custom_kernel(data: tuple[torch.Tensor, ...]) -> torch.Tensor:
    q, k_pool, _, table, _ = data
    (batch, heads, dim), (_, page_len, kv_heads, _) = q.shape, k_pool.shape
    out, posts = torch.empty_like(q), posts_for(q.device)
    pointers = (tensor.data_ptr() for tensor in (*data, out, posts))
    stream = torch.cuda.current_stream().cuda_stream
    sizes = batch, kv_heads, heads // kv_heads, dim, page_len, table.size(1)
    if status := launch(*pointers, stream, *sizes, q.dtype == torch.float32, len(posts)):
        raise RuntimeError(f"The launch failed with CUDA error {status}.")
    return out
