/* What the sampler's files offer one another. */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "layout.h"

#pragma GCC visibility push(hidden)

#define EXPORT __attribute__((visibility("default")))
#define SLOW_PATH static __attribute__((noinline))
/* The other TLS models may call malloc. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)
#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum {
    DEFAULT_INTERVAL = 256 << 10, /* 100 MiB is then 400 samples, for a standard error of 5% */
    MIN_INTERVAL = 4 << 10,
    LARGE_BLOCK = 1 << 20,
    MAX_TEXT = 1024,
};

static inline uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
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
} next;
void next_resolve(void);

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

/* sampler.c: the slow path, and the only holder of the lock. */
struct request {
    size_t size;
    uint64_t weight;
    const void *caller;
    bool mapping;
    bool object;     /* it stands for others that are in the interpreter's arenas */
    bool maybe_file; /* a mapping whose making we did not see */
};
extern bool walking_stack;
uint64_t sampler_weigh(struct poisson *own, size_t size);
void sampler_record(void *address, const struct request *request);
struct held {
    struct sample sample;
    uint32_t serial;
    uint16_t site;
};
struct held sampler_forget(void *address);
void sampler_restore(const struct held *held);
void sampler_unmap(void *address, size_t size);
bool sampler_tracks_mapping(void *address, size_t size);

/* objects.c: the interpreter's small objects. */
extern struct poisson object_poisson;
extern THREAD_LOCAL bool mapping_arena;
void objects_hook(void);

/* Everything below needs the lock, unless it says otherwise. */

/* file.c */
extern struct heap_file *heap;
bool file_configure(void);
void file_remove_predecessor(void);
int file_create(void);
void file_unmap(void);
uint64_t boot_time(void);

/* samples.c: the live samples, by address. */
extern uint16_t buckets[1 << 16];
static inline uint16_t *bucket_of(uintptr_t address) {
    return &buckets[(uint32_t)address * 0x9e3779b1u >> 16];
}
/* How many blocks the sample stands for, in 256ths. */
static inline uint64_t scale_of(const struct sample *sample) { return sample->weight * 256 / sample->size; }
bool samples_may_hold(uintptr_t address);                /* needs no lock */
bool samples_may_overlap(uintptr_t start, uintptr_t end); /* needs no lock */
void samples_reset(void);
uint64_t samples_min_interval(void); /* needs no lock */
uint16_t samples_add(struct sample sample, uint16_t site);
uint16_t samples_find(uintptr_t address);
void samples_remove(uint16_t index);
void samples_unmap(uintptr_t start, uintptr_t end);

/* sites.c: interned text, frames and sites. Each gives 0 when its table is full. */
void sites_reset(void);
uint32_t intern_text(const char *text, size_t length);
uint16_t intern_frame(struct frame frame);
uint16_t intern_site(const struct site_key *key);

/* python.c: the calling thread's Python stack. */
extern const void *interpreter_address;
enum interpreter { NOT_PYTHON, UNKNOWN_PYTHON, KNOWN_PYTHON };
enum interpreter python_detect(void);
void python_reset(void);
bool python_stack(struct site_key *key);
bool python_reuses(const void *block, size_t size);

/* lines.c: CPython's two formats of line table. */
struct bookmark {
    size_t offset;       /* of an entry in the table */
    int64_t instruction; /* the first that it covers */
    int64_t line;        /* before its change */
};
/* Each reads on from the bookmark, which must not be past the instruction, and leaves it at the entry found. */
uint32_t line_at_310(const uint8_t *table, size_t length, struct bookmark *mark, int64_t instruction);
uint32_t line_at(const uint8_t *table, size_t length, struct bookmark *mark, int64_t instruction);

/* libraries.c: which file a code address lies in. */
struct library {
    uintptr_t start, end;
    uint32_t name;
};
void libraries_reset(void);
const struct library *library_of(const void *address);
bool is_anonymous_memory(const void *address);
static inline bool library_holds(const struct library *library, const void *address) {
    return (uintptr_t)address - library->start < library->end - library->start;
}

#pragma GCC visibility pop
