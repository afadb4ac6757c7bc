/* Counts the GPU memory of PyTorch's caching allocator, which reports each block to its profiler, on or off.
 *
 * A mangled name fixes a function's arguments, so a PyTorch whose functions differ never calls ours.
 */
#include "sampler.h"

#include <errno.h>
#include <string.h>

#define USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define FAILURE "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
#define BACKWARD "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_"

enum { CUDA = 1 }; /* of c10::DeviceType */
struct device {
    int8_t type;
    uint8_t index;
};
struct vector {
    void *begin, *end, *capacity;
};

struct gpu_pool *gpu_pools[MAX_GPUS];
static uint32_t pass_number, pass_callers;

void gpu_forget(void) {
    if (heap && heap->gpus_at) memset(gpu_pools, 0, sizeof gpu_pools);
}

/* Only the driver knows which GPU a number stands for, since the job may set CUDA_VISIBLE_DEVICES itself. */
static const uint8_t *uuid_of(uint8_t device) {
    static uint8_t uuids[MAX_GPUS][16];
    static bool was_asked[MAX_GPUS];
    if (LOAD(was_asked[device])) return uuids[device];
    int saved_errno = errno;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*get_uuid)(void *, int) = driver ? symbol_in(driver, "cuDeviceGetUuid_v2") : NULL;
    if (get_uuid) get_uuid(uuids[device], device);
    dlerror();
    errno = saved_errno;
    STORE(was_asked[device], true);
    return uuids[device];
}

static bool have_gpus(void) {
    /* Whatever it holds on the host, a process on a GPU is one that matters. */
    if (!sampler_have_file(heap ? 0 : HUGE_BLOCK)) return false;
    if (heap->gpus_at) return true;
    uint32_t offset = file_append(sizeof(struct gpus), false);
    if (!offset) return false;
    gpu_sites_reset();
    gpu_blocks_reset();
    STORE(heap->gpus_at, offset);
    folder_count_gpu_user();
    return true;
}

SLOW_PATH bool open_pool(uint8_t device) {
    if (LOAD(sampler_state) != ON) return false;
    const uint8_t *uuid = uuid_of(device); /* outside the lock, since it may allocate */
    if (!lock_enter()) return false;
    uint32_t offset = !gpu_pools[device] && have_gpus() ? file_append(sizeof(struct gpu_pool), false) : 0;
    if (offset) {
        memcpy(((struct gpu_pool *)file_at(offset))->uuid, uuid, sizeof gpu_pools[0]->uuid);
        STORE(gpus()->pools[device], offset);
        STORE(gpu_pools[device], file_at(offset));
    }
    lock_leave();
    return LOAD(gpu_pools[device]);
}

/* It holds the lock, unless it gives NULL. */
static inline __attribute__((always_inline)) struct gpu_pool *enter(struct device device) {
    if (device.type != CUDA || device.index >= MAX_GPUS) return NULL;
    return (LOAD(gpu_pools[device.index]) || open_pool(device.index)) && lock_enter() ? gpu_pools[device.index] : NULL;
}

static inline void follow_passes(struct gpu_site *site) {
    if (site->callers != pass_callers) pass_callers = site->callers, pass_number++;
    struct gpu_use *use = &site->now;
    if (use->passes && site->pass_number == pass_number) return;
    site->pass_number = pass_number;
    use->passes++;
    use->earlier_most = site->most;
    if (use->bytes < site->at_pass_start) use->rises = use->gain = 0;
    if (use->bytes > site->at_pass_start) use->rises++, use->gain += use->bytes - site->at_pass_start;
    site->at_pass_start = use->bytes;
}

static inline void note_totals(struct gpu_pool *pool, uint64_t allocated, uint64_t reserved, bool has_risen) {
    uint64_t tick = LOAD(pool->tick);
    if (__builtin_expect(tick != pool->seen_tick, false)) pool->low = pool->high = pool->allocated, pool->seen_tick = tick;
    if (!has_risen && allocated < pool->low) pool->low = allocated;
    if (has_risen && allocated > pool->high) {
        pool->high = allocated;
        if (allocated > pool->peak) pool->peak = allocated, pool->reserved_at_peak = reserved, pool->peak_number++;
    }
    pool->allocated = allocated;
    pool->reserved = reserved;
}

static inline void count_allocation(void *block, int64_t size, size_t allocated, size_t reserved, struct device device) {
    struct gpu_pool *pool = enter(device);
    if (!pool) return;
    uint16_t site = gpu_site_here(device.index);
    if (site) {
        follow_passes(gpu_site_at(site));
        gpu_blocks_add((uintptr_t)block, (uint64_t)size, site);
    }
    note_totals(pool, allocated, reserved, true);
    lock_leave();
}

EXPORT void report_usage(void *, int64_t, size_t, size_t, struct device) __asm__(USAGE);
void report_usage(void *block, int64_t size, size_t allocated, size_t reserved, struct device device) {
    __typeof__(&report_usage) report = ORIGINAL(report_usage, USAGE);
    if (report) report(block, size, allocated, reserved, device);
    if (size > 0) return count_allocation(block, size, allocated, reserved, device);
    struct gpu_pool *pool = enter(device);
    if (!pool) return;
    gpu_blocks_remove((uintptr_t)block);
    note_totals(pool, allocated, reserved, false);
    lock_leave();
}

/* The job frees much on its way out, so what each site holds at this instant is set aside. */
EXPORT void report_failure(int64_t, size_t, size_t, struct device) __asm__(FAILURE);
void report_failure(int64_t size, size_t allocated, size_t reserved, struct device device) {
    __typeof__(&report_failure) report = ORIGINAL(report_failure, FAILURE);
    struct gpu_pool *pool = enter(device);
    if (pool) {
        uint16_t failed = gpu_site_here(device.index);
        if (failed) follow_passes(gpu_site_at(failed));
        for (uint32_t index = 1; index <= gpus()->sites_used; index++)
            if (gpu_site_at(index)->device == device.index) gpu_site_at(index)->at_failure = gpu_site_at(index)->now;
        note_totals(pool, allocated, reserved, false);
        pool->failed_at = boot_time();
        pool->failed_site = failed;
        pool->asked = (uint64_t)size;
        pool->allocated_at_failure = allocated;
        pool->reserved_at_failure = reserved;
        STORE(pool->failures, pool->failures + 1);
        lock_leave();
    }
    if (report) report(size, allocated, reserved, device);
}

/* Engine::execute. Its caller was linked against it, so the original is there. */
EXPORT struct vector execute(void *, void *, void *, bool, bool, bool, void *) __asm__(BACKWARD);
struct vector execute(void *engine, void *roots, void *inputs, bool keep, bool create, bool accumulate, void *outputs) {
    __typeof__(&execute) run = ORIGINAL(execute, BACKWARD);
    if (lock_enter()) {
        if (heap && heap->gpus_at) gpu_sites_note_backward();
        lock_leave();
    }
    return run(engine, roots, inputs, keep, create, accumulate, outputs);
}
