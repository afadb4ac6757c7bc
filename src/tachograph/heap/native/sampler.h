/* What the sampler's files offer one another. */
#pragma once
#include "cpython.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/types.h>

#include "layout.h"

#pragma weak dlvsym /* musl has none */

#pragma GCC visibility push(hidden)

#define SLOW_PATH static __attribute__((noinline))
/* The other TLS models may call malloc. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)

enum {
    DEFAULT_INTERVAL = 256 << 10, /* 100 MiB is then 400 samples, for a standard error of 5% */
    MIN_INTERVAL = 4 << 10,
    LARGE_BLOCK = 1 << 20,
    HUGE_BLOCK = 16 << 20, /* never thinned to save time, and recorded before the allocator is called */
    MAX_NAME = 64, /* of a file in the state folder */
#ifdef __x86_64__
    MAX_PAGE = 4 << 10,
#else
    MAX_PAGE = 64 << 10,
#endif
};

/* Hashes two words in one multiplication. Several can run at once, where each mix must wait for the last. */
static inline uint64_t fold(uint64_t one, uint64_t other) {
    __uint128_t product = (__uint128_t)(one ^ 0x9e3779b97f4a7c15) * (other ^ 0xc2b2ae3d27d4eb4f);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* next.c: the functions that the job would have called without us. */
extern struct next {
    void *(*malloc)(size_t);
    void (*free)(void *);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    void *(*memalign)(size_t, size_t);
    void *(*aligned_alloc)(size_t, size_t);
    void *(*valloc)(size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    void *(*mmap)(void *, size_t, int, int, int, off_t);
    int (*munmap)(void *, size_t);
    void *(*mremap)(void *, size_t, size_t, int, ...);
    int (*mprotect)(void *, size_t, int);
    int (*sigaction)(int, const struct sigaction *, struct sigaction *);
    sighandler_t (*signal)(int, sighandler_t), (*__sysv_signal)(int, sighandler_t);
} next;
void next_resolve(void);
void *symbol(const char *name); /* the job's, or NULL */
void *symbol_in(void *library, const char *name);

/* original.c: the same, for a function of PyTorch's. It gives NULL if there is none, and needs no lock. */
void *find_original(void **known, const char *name, const void *ours, const void *caller);
#define ORIGINAL(hook, name) \
    ({ \
        static void *known; \
        (__typeof__(&hook))(LOAD(known) ?: find_original(&known, name, hook, __builtin_return_address(0))); \
    })

/* clock.c, in nanoseconds. None needs the lock but recent_time. */
void clock_resolve(void);
uint64_t boot_time(void);
uint64_t recent_time(bool exact);
uint64_t thread_cpu_time(void);

/* pace.c: each thread's budget of time. */
void pace_reset(void);
void pace_charge(uint64_t nanoseconds);
void pace_tick(void);
bool pace_is_behind(void);
uint64_t pace_min_weight(void);

/* lock.c: guards the tables. */
enum state { LOADING, ON, OFF };
extern enum state sampler_state;
void lock_start(void);
bool lock_after_fork(void);
bool lock_enter(void);
void lock_leave(void);
void lock_block_signals(void);
bool lock_is_held(void);
bool owns_tables(void);
bool is_owner_process(void);

/* poisson.c: which allocations are sampled. */
struct poisson {
    uint64_t countdown; /* bytes that may be allocated before poisson_draw is called */
    uint64_t reserve;   /* bytes from there to the next sample */
    uint64_t interval;
};
extern THREAD_LOCAL struct poisson poisson;
void poisson_seed(uint64_t seed);
uint64_t poisson_random(void);
uint64_t poisson_draw(struct poisson *own, size_t size, uint64_t interval);

static inline bool poisson_due(struct poisson *own, size_t size) {
#ifdef __x86_64__
    /* Compilers make a load, a subtraction and a store of this. */
    bool borrowed;
    __asm__("subq %2, %0" : "+m"(own->countdown), "=@ccc"(borrowed) : "r"(size));
    return __builtin_expect(borrowed, false);
#else
    return __builtin_expect(__builtin_sub_overflow(own->countdown, size, &own->countdown), false);
#endif
}

/* sampler.c: the slow path. */
struct request {
    size_t size;
    uint64_t weight;
    const void *caller;
    bool mapping;
    bool object;     /* it stands for others that are in the interpreter's arenas */
    bool maybe_file; /* a mapping whose making we did not see */
};
uint64_t sampler_weigh(struct poisson *own, size_t size);
void sampler_record(void *address, const struct request *request);
struct held {
    struct sample sample;
    uint32_t serial;
    uint16_t site;
};
void sampler_free(void *address);
struct held sampler_forget(void *address);
void sampler_restore(const struct held *held);
void sampler_unmap(void *address, size_t size);
bool sampler_tracks_mapping(void *address, size_t size);
void sampler_note(enum note note);

/* objects.c: the interpreter's small objects. */
extern struct poisson object_poisson;
extern THREAD_LOCAL bool mapping_arena;
void objects_hook(void);
void objects_check_soon(const void *start, size_t size);

/* access.c, crash.c and collectives.c: what the job does for its stacks. */
bool access_start(void);
void access_grant(void);
void crash_start(void);
extern bool collectives_are_counted;

/* Everything below needs the lock, unless it says otherwise. */

bool sampler_have_file(uint64_t weight);

/* folder.c: the run's state folder, and its budget. */
enum { OVER_BUDGET = 999 }; /* beside the errnos */
bool folder_configure(void);
const char *folder_path(const char *name);
long folder_open(const char *name, int flags);
int folder_reserve(uint64_t bytes, unsigned eighths);
bool folder_may_leave_note(void);
void folder_count_rank(void);
void folder_count_gpu_user(void);

/* file.c */
extern struct header *heap;
extern uint64_t file_justified_by; /* the bytes that this process holds, or is about to */
extern enum note file_shortage;    /* why the file last failed to grow */
const char *start_time_in(const char *stat_path); /* its digits, or NULL */
void file_remove_predecessor(void);
int file_create(void);
uint32_t file_append(size_t bytes, bool can_wait);
void file_forget(bool in_use);
static inline void *file_at(uint32_t offset) { return (char *)heap + offset; }
static inline void add_note(enum note note) { __atomic_or_fetch(&heap->notes, note, __ATOMIC_RELAXED); }

/* tables.c. Looking up an entry that exists needs no lock. */
extern struct tables {
    uint32_t capacity[TABLES];
    uintptr_t bases[TABLES][16]; /* by an index's highest bit: where entry 0 would be, if its segment began there */
} tables;
void tables_reset(void);
bool tables_grow(enum table first, enum table last);
bool sample_is_in_file(uint32_t index);
#define ENTRY(type, table, index) \
    ((type *)(tables.bases[table][31 ^ __builtin_clz((index) | (FIRST_ENTRIES - 1))] + (index) * sizeof(type)))
static inline struct site *site_at(uint32_t index) { return ENTRY(struct site, SITES, index); }
static inline struct stack *stack_at(uint32_t index) { return ENTRY(struct stack, STACKS, index); }
static inline uint16_t *site_of_sample(uint32_t index) { return ENTRY(uint16_t, SAMPLE_SITES, index); }
static inline struct sample *sample_at(uint32_t index) { return ENTRY(struct sample, SAMPLES, index); }
static inline struct frame *frame_at(uint32_t index) { return ENTRY(struct frame, FRAMES, index); }
static inline struct gpu_site *gpu_site_at(uint32_t index) { return ENTRY(struct gpu_site, GPU_SITES, index); }

/* A cache from the high 48 bits of a fingerprint to an index. It uses more of its entries as the tables grow. */
struct cache {
    uint64_t size;
    uint64_t entries[8192];
};
void cache_fit(struct cache *cache, enum table table);
static inline uint16_t cache_get(const struct cache *cache, uint64_t print) {
    uint64_t entry = cache->entries[print & (cache->size - 1)];
    return (entry ^ print) >> 16 ? 0 : (uint16_t)entry;
}
static inline void cache_put(struct cache *cache, uint64_t print, uint16_t index) {
    cache->entries[print & (cache->size - 1)] = print >> 16 << 16 | index;
}

/* attribution.c: which site a sample belongs to. */
struct attribution {
    uint16_t site; /* 0 if the sample is dropped */
    bool may_park;
};
struct attribution attribute(const struct request *request, uint32_t window_id, struct sample *sample);

/* parking.c: the samples of blocks that a loop keeps freeing and getting again. The first four need no lock. */
void parking_reset(void);
bool parking_free(void *address);
bool parking_reuse(void *address, const struct request *request);
void parking_await_walk(void);
void parking_offer(uint16_t index, const struct request *request);
void parking_release(struct sample *sample);
bool parking_has_freed(const struct sample *sample);
uint64_t parking_unparked_bytes(uint16_t site);

/* samples.c: the live samples, by address. */
extern struct buckets {
    /* Every free reads one of these bits. They stay in the CPU's cache, where `first` would not. */
    _Alignas(MAX_PAGE) uint64_t used[(1 << 16) / 64];
    uint16_t first[1 << 16];
} buckets;
static inline uint32_t bucket_number(uintptr_t address) { return (uint32_t)address * 0x9e3779b1u >> 16; }
static inline bool bucket_is_used(uint32_t number) { return buckets.used[number / 64] >> number % 64 & 1; }
/* How many blocks the sample stands for, in 256ths. */
static inline uint64_t scale_of(const struct sample *sample) {
    return sample->weight == sample->size || !sample->size ? 256 : sample->weight * 256 / sample->size;
}
extern uint64_t guessed_bytes;
bool samples_may_hold(uintptr_t address);                /* needs no lock */
bool samples_may_overlap(uintptr_t start, uintptr_t end); /* needs no lock */
void samples_reset(bool inherited);
uint64_t samples_min_interval(void); /* needs no lock */
uint16_t samples_add(struct sample sample, uint16_t site);
uint16_t samples_find(uintptr_t address);
void samples_remove(uint16_t index);
void samples_unmap(uintptr_t start, uintptr_t end);

/* sites.c: interned text, frames and sites. Each gives 0 when its table is full. */
extern struct cache known_stacks;
void sites_reset(void);
uint32_t intern_text(const char *text, size_t length);
uint16_t intern_frame(struct frame frame);
uint16_t intern_site(const struct site_key *key);

/* gpu_sites.c: the places that allocate GPU memory. A site of 0 means that none could be had. */
void gpu_sites_reset(void);
void gpu_sites_note_backward(void);
uint16_t gpu_site_here(uint8_t device);

/* gpu_blocks.c: the live blocks of GPU memory, by address. */
void gpu_blocks_reset(void);
void gpu_blocks_add(uintptr_t address, uint64_t size, uint16_t site);
void gpu_blocks_remove(uintptr_t address);
static inline struct gpus *gpus(void) { return file_at(heap->gpus_at); }

/* gpu.c */
extern struct gpu_pool *gpu_pools[MAX_GPUS];
void gpu_forget(void); /* in a forked child, before the file is forgotten */

/* python.c: the calling thread's Python stack. */
extern const void *interpreter_address;
enum interpreter { NOT_PYTHON, UNKNOWN_PYTHON, KNOWN_PYTHON };
enum interpreter python_detect(void);
void python_reset(void);
bool python_is_ending(void);
struct walk {
    uint64_t print;    /* of the frames passed so far */
    const void *frame; /* the next, or NULL at the stack's end */
};
enum { INNER_FRAMES = 6 /* always read */, MAX_WALK = 4096 };
const void *python_top_frame(void);
uintptr_t python_own_view(struct interpreter_view *view); /* gives the thread's state; needs no lock */
uint64_t python_position(void);
uint64_t python_print(const void *frame, uint64_t seed); /* never 0 */
struct walk python_walk(struct walk walk, int frames);
bool python_stack(const void *frame, struct site_key *key);
uint32_t python_callers_of(const void *frame, bool (*is_inside)(const char *file));
bool python_reuses(const void *block, size_t size);

/* libraries.c: which file a code address lies in. */
struct library {
    uintptr_t start, end;
    const char *name; /* NULL if it has none */
};
enum { MAPS_BUFFER = 8192 };
const char *find_mapping(const void *address, struct library *bounds, char text[MAPS_BUFFER]); /* needs no lock */
void libraries_reset(void);
const struct library *library_of(const void *address);
bool is_anonymous_memory(const void *address);
static inline bool library_holds(const struct library *library, const void *address) {
    return (uintptr_t)address - library->start < library->end - library->start;
}

#pragma GCC visibility pop
