// A cudaMalloc that gives each tensor a mapping of its own, with unmapped addresses on both sides.
//
// A mapping is a multiple of 2 MiB, so a tensor touches only one of its ends, and the judge asks for each in
// turn. An access beyond that end faults. The rest of the mapping holds NaNs, which are checked for writes.
//
// It is C because torch frees tensors while Python exceptions are in flight, where no Python may run.
// harness/worker/memory_guard.py drives it.

#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>
#include <stddef.h>

// From cuda.h, which a machine without the toolkit lacks.
typedef unsigned long long u64;
typedef struct { int type, handle_types, location_type, location_id; void *metadata; u64 flags; } Properties;
typedef struct { int location_type, location_id, flags; } Access;
int cuCtxGetCurrent(void **), cuCtxSetCurrent(void *), cuCtxSynchronize(void);
int cuStreamCreate(void **, unsigned), cuStreamSynchronize(void *);
int cuMemAddressReserve(u64 *, size_t, size_t, u64, u64), cuMemAddressFree(u64, size_t);
int cuMemCreate(u64 *, size_t, const Properties *, u64), cuMemRelease(u64);
int cuMemMap(u64, size_t, size_t, u64, u64), cuMemUnmap(u64, size_t);
int cuMemSetAccess(u64, size_t, const Access *, size_t);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
                   void **, void **);
enum { NON_BLOCKING = 1 };
static const Properties ON_DEVICE = {1, 0, 1, 0, 0, 0};
static const Access READ_WRITE = {1, 0, 3};

#define MIB ((size_t)1 << 20)
#define PAGE (2 * MIB)
#define TORCH_ROUNDING 512
#define GAP (256 * MIB)
// What is mapped beside an edge that must not fault. All such edges share this memory.
#define PADDING (32 * MIB)
// Freed blocks are swept for reuse once they pass this total. Sweeping waits for the GPU, so it is put off.
#define SWEEP_BYTES (256 * MIB)
// Mappings wait for reuse up to this total, since making one takes far longer than filling it.
#define SPARE_BYTES (1536 * MIB)
// Tensors beyond this many at once get ordinary memory, as each mapping costs up to 2 MiB more.
#define MOST_BLOCKS 2048
#define MOST_NUMBERED 2048

// A FREED block may still be in use on some stream. A CLEAN one is idle, and full of its pattern.
typedef enum { UNMAPPED, CLEAN, LIVE, FREED } State;
typedef struct {
    State state;
    u64 base, mapped_bytes, start, size_bytes, pattern;
    int number, is_padded[2];
} Block;

// Tensors are numbered afresh for each call. Edge 2n lies before tensor n, and edge 2n + 1 after it.
int guard_is_on, guard_count;
u64 guard_sizes[MOST_NUMBERED];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Block blocks[MOST_BLOCKS], padding;
static int used, at_end, first_unmapped, end_unmapped;
static u64 padding_handle, report, fills;
static void *context, *stream, *fill_kernel, *scan_kernel;
static int (*ordinary_malloc)(void **, size_t), (*ordinary_free)(void *);

#define EACH(block) for (Block *block = blocks; block < blocks + used; block++)
#define TRY(call) do { int status_ = (call); if (status_) return status_; } while (0)

static u64 rounded_up(u64 size, u64 step) { return (size + step - 1) / step * step; }

static int launch(void *kernel, u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g) {
    void *arguments[] = {&a, &b, &c, &d, &e, &f, &g};
    return cuLaunchKernel(kernel, 1024, 1, 1, 256, 1, 1, 0, stream, arguments, NULL);
}

// Each pattern is NaN as a float of 16, 32 or 64 bits. They differ, so that a copy from past the end of one
// tensor to past the end of another shows.
static int fill(Block *block) {
    block->pattern = 0xFFF0 + fills++ % 15;
    block->state = CLEAN;
    return launch(fill_kernel, block->base, block->mapped_bytes, block->pattern, 0, 0, 0, 0);
}

static int scan(const Block *block, u64 word) {
    u64 spare_bytes = block->mapped_bytes - block->size_bytes, before_bytes = block->start - block->base;
    return launch(scan_kernel, block->base, spare_bytes, before_bytes, block->size_bytes, block->pattern,
                  report + 8 * word, 2 * (u64)block->number + 1);
}

static int map(u64 address, u64 size_bytes, u64 handle) {
    TRY(cuMemMap(address, size_bytes, 0, handle, 0));
    return cuMemSetAccess(address, size_bytes, &READ_WRITE, 1);
}

// The caller releases the handle.
static int create(Block *block, u64 mapped_bytes, u64 *handle) {
    u64 reserved;
    TRY(cuMemCreate(handle, mapped_bytes, &ON_DEVICE, 0));
    TRY(cuMemAddressReserve(&reserved, mapped_bytes + 2 * GAP, PAGE, 0, 0));
    *block = (Block){.base = reserved + GAP, .mapped_bytes = mapped_bytes, .start = reserved + GAP};
    TRY(map(block->base, mapped_bytes, *handle));
    TRY(fill(block));
    return cuStreamSynchronize(stream);
}

static int pad(Block *block, int side, int wanted) {
    u64 address = side ? block->base + block->mapped_bytes : block->base - PADDING;
    if (block->is_padded[side] == wanted) return 0;
    if (!padding_handle) TRY(create(&padding, PADDING, &padding_handle));
    block->is_padded[side] = wanted;
    return wanted ? map(address, PADDING, padding_handle) : cuMemUnmap(address, PADDING);
}

static int enrol(Block *block) {
    block->number = guard_count++;
    if (block->number < MOST_NUMBERED) guard_sizes[block->number] = block->size_bytes;
    for (int side = 0; side < 2; side++) {
        int edge = 2 * block->number + side;
        TRY(pad(block, side, edge < first_unmapped || edge >= end_unmapped));
    }
    return 0;
}

static int sweep(int live_too) {
    TRY(cuCtxSynchronize());
    EACH(block) {
        if (block->state == FREED || (live_too && block->state == LIVE)) TRY(scan(block, 0));
        if (block->state == FREED) TRY(fill(block));
    }
    if (live_too && padding_handle) TRY(scan(&padding, 1));
    return cuStreamSynchronize(stream);
}

static int release_clean(void) {
    EACH(block) {
        if (block->state != CLEAN) continue;
        block->state = UNMAPPED;
        for (int side = 0; side < 2; side++) TRY(pad(block, side, 0));
        TRY(cuMemUnmap(block->base, block->mapped_bytes));
        TRY(cuMemAddressFree(block->base - GAP, block->mapped_bytes + 2 * GAP));
    }
    return 0;
}

static Block *find(State state, u64 mapped_bytes) {
    EACH(block) {
        if (block->state == state && (state == UNMAPPED || block->mapped_bytes == mapped_bytes)) return block;
    }
    return NULL;
}

static u64 bytes_in(State state) {
    u64 total = 0;
    EACH(block) total += block->state == state ? block->mapped_bytes : 0;
    return total;
}

static int trim(u64 more_bytes) { return bytes_in(CLEAN) + more_bytes > SPARE_BYTES ? release_clean() : 0; }

// Leaves *taken empty if there are too many blocks.
static int take(Block **taken, u64 mapped_bytes) {
    if ((*taken = find(CLEAN, mapped_bytes))) return 0;
    if (bytes_in(FREED) + mapped_bytes > SWEEP_BYTES) {
        TRY(sweep(0));
        if ((*taken = find(CLEAN, mapped_bytes))) return 0;
    }
    TRY(trim(mapped_bytes));
    if (!(*taken = find(UNMAPPED, 0))) {
        if (used == MOST_BLOCKS) return 0;
        *taken = blocks + used++;
    }
    u64 handle = 0;
    int status = create(*taken, mapped_bytes, &handle);
    if (handle) cuMemRelease(handle);
    return status;
}

static int allocate(void **address, size_t size_bytes) {
    Block *block;
    TRY(cuCtxSetCurrent(context));
    TRY(take(&block, rounded_up(size_bytes, PAGE)));
    if (!block) return ordinary_malloc(address, size_bytes);
    block->state = LIVE;
    block->size_bytes = size_bytes;
    block->start = block->base + (at_end ? block->mapped_bytes - rounded_up(size_bytes, TORCH_ROUNDING) : 0);
    *address = (void *)block->start;
    return enrol(block);
}

static int begin(void) {
    TRY(sweep(0));
    guard_count = 0;
    EACH(block) if (block->state == LIVE) TRY(enrol(block));
    return 0;
}

static Block *block_at(u64 address) {
    EACH(block) if (block->state == LIVE && block->start == address) return block;
    return NULL;
}

#define LOCKED(call) (pthread_mutex_lock(&mutex), unlocking(call))
static int unlocking(int status) { pthread_mutex_unlock(&mutex); return status; }
static int number_of(const Block *block) { return block ? block->number : -1; }
static int let_go(Block *block) { return block ? (block->state = FREED, 1) : 0; }

// Each of these returns a CUDA status. The driver's and the runtime's agree on those that can arise here.

// At `report_words`, a scan notes one more than the edge beyond which it found a write, and then whether the
// padding was written to.
int guard_start(void *fill_function, void *scan_function, u64 report_words, void *cuda_malloc, void *cuda_free) {
    fill_kernel = fill_function, scan_kernel = scan_function, report = report_words;
    ordinary_malloc = (int (*)(void **, size_t))cuda_malloc, ordinary_free = (int (*)(void *))cuda_free;
    TRY(cuCtxGetCurrent(&context));
    return cuStreamCreate(&stream, NON_BLOCKING);
}

int guard_begin(int place_at_end, int first_edge, int end_edge) {
    at_end = place_at_end, first_unmapped = first_edge, end_unmapped = end_edge;
    return LOCKED(begin());
}

int guard_malloc(void **address, size_t size_bytes) {
    if (!guard_is_on || !size_bytes) return ordinary_malloc(address, size_bytes);
    return LOCKED(allocate(address, size_bytes));
}

int guard_free(void *address) { return LOCKED(let_go(block_at((u64)address))) ? 0 : ordinary_free(address); }

// For an entry's own calls of cudaFree, which may count on its waiting for the GPU.
int guard_wait_and_free(void *address) {
    return LOCKED(let_go(block_at((u64)address))) ? cuCtxSynchronize() : ordinary_free(address);
}

int guard_sweep(int live_too) { return LOCKED(sweep(live_too)); }
int guard_release(int all) { return LOCKED(all ? release_clean() : trim(0)); }

static int count_loads(struct dl_phdr_info *first, size_t size, void *unused) {
    return (void)size, (void)unused, (int)first->dlpi_adds;
}

// How many libraries the process has ever loaded. It is far quicker to ask than which ones they are.
int guard_libraries_loaded(void) { return dl_iterate_phdr(count_loads, NULL); }

// The number of the tensor that starts there, or -1.
int guard_number(u64 address) { return LOCKED(number_of(block_at(address))); }
