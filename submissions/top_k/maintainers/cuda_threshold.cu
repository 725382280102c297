// Top k in CUDA for Hopper: one launch, in which nearly every value costs a load and a comparison.
//
// What bounds it. Every value must be read once. Whatever is left to do after the last load adds to that,
// and a chain of barriers or a second launch takes as long as reading several megabytes.
//
// A cheap threshold. If k threads each hold a value that reaches a threshold, nothing below it is in the
// answer. So each thread takes the maximum of the first values that it loads, and the k-th largest of those
// maxima, or a lower bound on it, rules out all but a few times k. These candidates go on a list in shared
// memory, while the next loads are in flight.
//
// One sort does the rest. A bucket sort cuts the list to its best k, in order. It runs at the end, and
// whenever the list grows long, since its k-th value is a better threshold. So rows that are full of ties, or
// ascending, need no other code. They are sorted more often, and take several times as long.
//
// Few rows would leave SMs idle, so a cluster of blocks shares each, and the first block merges their lists
// through distributed shared memory. Short rows get one warp each, and need no barrier.

#include <cooperative_groups.h>
#include <cstdint>
#include <math_constants.h>

constexpr int THREADS = 512, WARPS = THREADS / 32;
constexpr int HELD = 32, TILE = THREADS * HELD;  // The values that a thread, and a block, load at once.
constexpr int CAPACITY = 2048;
constexpr int LONG_LIST = 1200;  // A list longer than this is sorted between tiles, before it overflows.
constexpr int MOST_PARTS = 8;  // The largest portable cluster.
constexpr int SHORT_HELD = 8, SHORT_ROW = 32 * SHORT_HELD, SHORT_WARPS = 4;
constexpr unsigned ALL = ~0u;

// A key is an integer that compares as its float does. A warp reduces integers in one instruction.
__device__ inline uint32_t key_of(float value) {
    const int bits = __float_as_int(value);
    return bits ^ (bits >> 31 | 0x80000000);
}
__device__ inline float value_of(uint32_t key) {
    return __uint_as_float(key ^ (int(~key) >> 31 | 0x80000000));
}

struct __align__(8) Candidate {
    int column;
    float value;
};

// How many of list[begin, end) go before list[at]. The earlier one wins a tie.
__device__ inline int count_before(const Candidate* list, int begin, int end, int at) {
    const float value = list[at].value;
    int count = 0;
#pragma unroll 4
    for (int i = begin; i < end; ++i) count += list[i].value > value | list[i].value == value & i < at;
    return count;
}

// Neighbouring threads load neighbouring quads. Past the row's end they get NaN, which reaches no threshold.
template <int TEAM> __device__ inline int column_of(int first, int i) {
    return first + i / 4 * 4 * TEAM + threadIdx.x % TEAM * 4 + i % 4;
}
template <int TEAM, bool ALIGNED, int COUNT>
__device__ inline void load(float (&held)[COUNT], const float* row, int first, int length) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) held[i] = CUDART_NAN_F;
#pragma unroll
    for (int i = 0; i < COUNT; i += ALIGNED ? 4 : 1) {
        const int column = column_of<TEAM>(first, i);
        if (column >= length) continue;
        if constexpr (ALIGNED) {
            const float4 quad = __ldcs(reinterpret_cast<const float4*>(row + column));
            held[i] = quad.x, held[i + 1] = quad.y, held[i + 2] = quad.z, held[i + 3] = quad.w;
        } else {
            held[i] = row[column];
        }
    }
}

// A key that at least `lanes` of the warp's lanes reach, or else that of -inf.
template <int COUNT> __device__ inline uint32_t reached_by(int lanes, const float (&held)[COUNT]) {
    float most = -CUDART_INF_F;
#pragma unroll
    for (float value : held) most = fmaxf(most, value);
    uint32_t key = key_of(most), top = __reduce_max_sync(ALL, key);
    for (int i = 1; i < lanes; ++i) {
        if (key == top) key = key_of(-CUDART_INF_F);
        top = __reduce_max_sync(ALL, key);
    }
    return top;
}

template <int COUNT> __device__ inline int count_reaching(float threshold, const float (&held)[COUNT]) {
    int count = 0;
#pragma unroll
    for (float value : held) count += value >= threshold;
    return count;
}

struct Shared {
    Candidate list[CAPACITY], bucketed[CAPACITY];
    int offered, ends[THREADS], totals[WARPS];
    uint32_t thresholds[WARPS], lows[WARPS], highs[WARPS];
};

// Leaves the best k of the list's first `count` at its front, in order. There is a bucket for each thread,
// and the buckets span only the keys that are present, so each holds few.
__device__ inline void keep_best(Shared& s, int count, int k) {
    const int thread = threadIdx.x, warp = thread / 32, lane = thread % 32;
    uint32_t low = ~0u, high = 0;
#pragma unroll 1
    for (int i = thread; i < count; i += THREADS) {
        const uint32_t key = key_of(s.list[i].value);
        low = min(low, key), high = max(high, key);
    }
    s.lows[warp] = __reduce_min_sync(ALL, low), s.highs[warp] = __reduce_max_sync(ALL, high);
    s.ends[thread] = 0;
    __syncthreads();

    low = __reduce_min_sync(ALL, s.lows[lane % WARPS]), high = __reduce_max_sync(ALL, s.highs[lane % WARPS]);
    const int shift = max(0, __clz(THREADS - 1) - __clz(high - low));
    const auto bucket_of = [=](Candidate it) { return (high - key_of(it.value)) >> shift; };
#pragma unroll 1
    for (int i = thread; i < count; i += THREADS) atomicAdd(&s.ends[bucket_of(s.list[i])], 1);
    __syncthreads();

    // A prefix sum turns each bucket's size into its start. Filling the bucket then moves that to its end.
    const int size = s.ends[thread];
    int sum = size;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const int before = __shfl_up_sync(ALL, sum, step);
        if (lane >= step) sum += before;
    }
    if (lane == 31) s.totals[warp] = sum;
    __syncthreads();
    s.ends[thread] = __reduce_add_sync(ALL, lane < warp ? s.totals[lane] : 0) + sum - size;
    __syncthreads();
#pragma unroll 1
    for (int i = thread; i < count; i += THREADS)
        s.bucketed[atomicAdd(&s.ends[bucket_of(s.list[i])], 1)] = s.list[i];
    __syncthreads();

#pragma unroll 1
    for (int i = thread; i < count; i += THREADS) {
        const int bucket = bucket_of(s.bucketed[i]), end = s.ends[bucket];
        // Ties can fill a bucket, so the counting stops once the rank is too high.
        int rank = bucket ? s.ends[bucket - 1] : 0;
        for (int begin = rank; begin < end && rank < k; begin += 32)
            rank += count_before(s.bucketed, begin, min(begin + 32, end), i);
        if (rank < k) s.list[rank] = s.bucketed[i];
    }
    if (thread == 0) s.offered = k;
    __syncthreads();
}

// A cluster takes a row, and its blocks take the tiles in turn. A block's first tile has at least k values.
template <bool ALIGNED>
__global__ __launch_bounds__(THREADS, 2)
void top_k_long(const float* __restrict__ x, float* values, int64_t* indices, int length, int k) {
    __shared__ Shared s;
    const int parts = gridDim.y, part = blockIdx.y, stride = parts * TILE;
    const float* const row = x + size_t(blockIdx.x) * length;
    float held[HELD];
    int first = part * TILE;
    // There are no registers for a second tile, so the next one is brought as far as L2.
    const auto load_tile = [&] {
        load<THREADS, ALIGNED>(held, row, first, length);
        if (const int next = first + stride; ALIGNED && threadIdx.x == 0 && next < length)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                         :: "l"(row + next), "r"(4 * min(TILE, length - next)));
    };
    load_tile();

    // Each warp vouches for its share of k, so k values reach the lowest of the warps' thresholds.
    s.thresholds[threadIdx.x / 32] = reached_by((k + WARPS - 1) / WARPS, held);
    if (threadIdx.x == 0) s.offered = 0;
    __syncthreads();
    float threshold = value_of(__reduce_min_sync(ALL, s.thresholds[threadIdx.x % WARPS]));

    while (first < length) {
        if (const int count = count_reaching(threshold, held)) {
            int slot = atomicAdd(&s.offered, count);
#pragma unroll
            for (int i = 0; i < HELD; ++i)
                if (held[i] >= threshold && slot < CAPACITY)
                    s.list[slot++] = {column_of<THREADS>(first, i), held[i]}, held[i] = CUDART_NAN_F;
        }
        __syncthreads();
        // Values that found the list full are still held, and are offered again after the sort.
        const int offered = s.offered;
        if (offered <= CAPACITY && (first += stride) < length) load_tile();
        if (offered > LONG_LIST || first >= length) {
            keep_best(s, min(offered, CAPACITY), k);
            // From now on, a tie with the k-th value is of no use.
            threshold = value_of(key_of(s.list[k - 1].value) + 1);
        } else {
            // Nobody may offer again until everybody has read the count.
            __syncthreads();
        }
    }

    if (parts > 1) {
        const auto cluster = cooperative_groups::this_cluster();
        cluster.sync();
        if (part == 0)
            for (int i = k + threadIdx.x; i < parts * k; i += THREADS)
                s.list[i] = cluster.map_shared_rank(s.list, i / k)[i % k];
        // No block may leave while its list is being read.
        cluster.barrier_arrive();
        if (part == 0) __syncthreads(), keep_best(s, parts * k, k);
        cluster.barrier_wait();
    }
    if (part == 0 && threadIdx.x < k) {
        const size_t at = size_t(blockIdx.x) * k + threadIdx.x;
        values[at] = s.list[threadIdx.x].value, indices[at] = s.list[threadIdx.x].column;
    }
}

// The list has room for the whole row, and is usually so short that counting is the quickest sort.
template <bool ALIGNED>
__global__ __launch_bounds__(32 * SHORT_WARPS)
void top_k_short(const float* __restrict__ x, float* values, int64_t* indices, int rows, int length, int k) {
    __shared__ Candidate lists[SHORT_WARPS][SHORT_ROW];
    __shared__ int counts[SHORT_WARPS];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, row = blockIdx.x * SHORT_WARPS + warp;
    if (row >= rows) return;
    float held[SHORT_HELD];
    load<32, ALIGNED>(held, x + size_t(row) * length, 0, length);
    counts[warp] = 0;
    __syncwarp();
    const float threshold = value_of(reached_by(k, held));

    Candidate* const list = lists[warp];
    Candidate* slot = list + atomicAdd(&counts[warp], count_reaching(threshold, held));
#pragma unroll
    for (int i = 0; i < SHORT_HELD; ++i)
        if (held[i] >= threshold) *slot++ = {column_of<32>(0, i), held[i]};
    __syncwarp();

    const int count = counts[warp];
#pragma unroll 1
    for (int i = lane; i < count; i += 32)
        if (const int rank = count_before(list, 0, count, i); rank < k)
            values[size_t(row) * k + rank] = list[i].value, indices[size_t(row) * k + rank] = list[i].column;
}

// For a k above the number of threads. It is quadratic in the row's length.
__global__ void top_k_by_counting(const float* x, float* values, int64_t* indices, int length, int k) {
    const float* const row = x + size_t(blockIdx.x) * length;
    values += size_t(blockIdx.x) * k, indices += size_t(blockIdx.x) * k;
    for (int at = blockIdx.y * THREADS + threadIdx.x; at < length; at += gridDim.y * THREADS) {
        int rank = 0;
        for (int i = 0; i < length; ++i) rank += row[i] > row[at] | row[i] == row[at] & i < at;
        if (rank < k) values[rank] = row[at], indices[rank] = at;
    }
}

extern "C" cudaError_t custom_kernel(const float* x, int k, float* values, int64_t* indices, int x_size0,
                                     int x_size1, cudaStream_t stream) {
    const int rows = x_size0, length = x_size1;
    const bool aligned = length % 4 == 0 && uintptr_t(x) % 16 == 0;
    int device, sms;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device);
    if (length <= SHORT_ROW) {
        const auto kernel = aligned ? top_k_short<true> : top_k_short<false>;
        const int blocks = (rows + SHORT_WARPS - 1) / SHORT_WARPS;
        kernel<<<blocks, 32 * SHORT_WARPS, 0, stream>>>(x, values, indices, rows, length, k);
    } else if (k <= THREADS) {
        // Each part needs an SM, a whole tile, and room in the first block's list.
        const unsigned parts = max(1, min(min(MOST_PARTS, sms / rows), min(length / TILE, CAPACITY / k)));
        cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
        cluster.val.clusterDim = {1, parts, 1};
        const cudaLaunchConfig_t config{dim3(rows, parts), THREADS, 0, stream, &cluster, 1};
        const auto kernel = aligned ? top_k_long<true> : top_k_long<false>;
        cudaLaunchKernelEx(&config, kernel, x, values, indices, length, k);
    } else {
        top_k_by_counting<<<dim3(rows, sms), THREADS, 0, stream>>>(x, values, indices, length, k);
    }
    return cudaGetLastError();
}
