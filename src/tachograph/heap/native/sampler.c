/* Starts the sampler, follows fork, and guards the tables.
 *
 * Under the lock nothing allocates, takes another lock or can be cancelled, and the job's signals wait.
 */
#include "sampler.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static enum { LOADING, ON, OFF } state;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long owner; /* a child of vfork or of a bare clone runs no fork handler, and must touch nothing */
static bool forked, seeded, glibc_malloc;
static uint32_t notes;
static uintptr_t page_mask;
static THREAD_LOCAL bool inside;
bool walking_stack;

struct guard {
    uint64_t signals;
    int error;
};

static bool enter(struct guard *guard) {
    if (LOAD(state) != ON || inside || syscall(SYS_getpid) != owner) return false;
    /* A handler that forked, jumped away or waited for another thread would do so with the lock held.
     * The kernel kills a process that blocks the signals left out here. */
    static const uint64_t blocked = ~(1ull << (SIGSEGV - 1) | 1ull << (SIGBUS - 1) | 1ull << (SIGSYS - 1));
    guard->error = errno;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &guard->signals, sizeof blocked);
    inside = true;
    pthread_mutex_lock(&lock);
    return true;
}

static void leave(const struct guard *guard) {
    if (heap && LOAD(heap->header.stop)) STORE(state, OFF);
    pthread_mutex_unlock(&lock);
    inside = false;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &guard->signals, NULL, sizeof guard->signals);
    errno = guard->error;
}

/* The file is made at the first sample, so a child that only execs never has one. */
static bool have_file(void) {
    if (heap || state != ON) return heap;
    int error = file_create();
    if (error) {
        if (error != EMFILE && error != ENFILE) STORE(state, OFF);
        return false;
    }
    sites_reset();
    python_reset();
    libraries_reset();
    heap->header.notes = notes;
    heap->header.forked = forked;
    heap->header.created = boot_time();
    STORE(heap->header.magic, FILE_MAGIC);
    return true;
}

static bool window_open(void) {
    uint64_t until = LOAD(heap) ? LOAD(heap->header.window_until) : 0;
    return until && boot_time() < until;
}

static uint64_t wanted_interval(void) {
    uint64_t interval = window_open() ? heap->header.window_interval : DEFAULT_INTERVAL;
    if (interval < MIN_INTERVAL) interval = MIN_INTERVAL;
    return interval > samples_min_interval() ? interval : samples_min_interval();
}

/* 0 below 64 KiB, then one class for each factor of 4. */
static uint8_t size_class(size_t size) { return size >> 16 ? (uint8_t)((49 - __builtin_clzll(size)) / 2) : 0; }

/* Says whether the block is in one of glibc's heaps, and notes the heap. Its flags are in the word before it. */
static bool note_glibc_heap(void *block) {
    enum { OWN_MAPPING = 2, THREAD_HEAP = 4 };
    uintptr_t address = (uintptr_t)block;
    bool tagged = address >> 56;
    if (!glibc_malloc || address & 1 || tagged) return false;
    size_t flags = ((volatile size_t *)block)[-1];
    uint32_t number = (uint32_t)(address >> 26);
    if (flags & THREAD_HEAP) heap->header.thread_heaps[number % LENGTH(heap->header.thread_heaps)] = number;
    return !(flags & OWN_MAPPING);
}

static void record(void *address, const struct request *request) {
    static struct site_key key; /* off the stack, which may be a small one */
    const struct library *library = library_of(request->caller);
    /* The blocks that a preloaded allocator cuts from its mappings are sampled already. */
    if (request->mapping && library_holds(library, next.malloc)) return;
    if (request->maybe_file && !is_anonymous_memory(address)) return;
    key.library = library->name;
    key.window_id = window_open() ? heap->header.window_id : 0;
    key.size_class = size_class(request->size);
    key.kind = mapping_arena                                                       ? KIND_REUSED
               : request->mapping && !library_holds(library, interpreter_address) ? KIND_LIBRARY_MAPPING
                                                                                  : KIND_BLOCK;
    __atomic_store_n(&walking_stack, true, __ATOMIC_SEQ_CST);
    bool whole = python_stack(&key);
    STORE(walking_stack, false);
    uint16_t site = whole ? intern_site(&key) : 0;
    if (!site) {
        heap->header.notes |= NOTE_TABLES_FULL;
        site = OVERFLOW_SITE;
    }
    struct sample sample = {.address = (uintptr_t)address, .size = request->size, .weight = request->weight};
    sample.mapping = request->mapping && !(sample.address & 1);
    sample.pooled = !request->mapping && !request->object && note_glibc_heap(address);
    if (!(sample.address & 1)) {
        heap->sites[site].total_bytes += sample.weight;
        heap->sites[site].total_count += scale_of(&sample);
    }
    uint16_t index = samples_add(sample, site);
    if (sample.size >= LARGE_BLOCK) {
        heap->sites[site].newest_time = boot_time();
        STORE(heap->sites[site].newest_sample, index);
        STORE(heap->header.changes, heap->header.changes + 1);
    }
}

/* An object has no type yet when it is sampled, so each is looked at when the next one is. */
static void sort_previous_object(void *address) {
    static struct site_key key;
    static void *previous;
    uint16_t index = samples_find((uintptr_t)previous);
    if (index && !heap->samples[index].mapping && python_reuses(previous, heap->samples[index].size)) {
        key = heap->stacks[heap->sample_sites[index]].key;
        key.kind = KIND_REUSED;
        uint16_t site = heap->sample_sites[index] == OVERFLOW_SITE ? 0 : intern_site(&key);
        samples_add(heap->samples[index], site ? site : OVERFLOW_SITE);
    }
    previous = address;
}

/* A test build's sanitizer allocates before it can check an address. */
__attribute__((no_sanitize("address"))) uint64_t sampler_weigh(struct poisson *own, size_t size) {
    if (LOAD(state) != ON) {
        own->countdown = LOAD(state) == OFF ? UINT64_MAX : 0;
        return 0;
    }
    uint64_t weight = poisson_draw(own, size, wanted_interval());
    bool beyond_any_address_space = size >> 48;
    return beyond_any_address_space ? 0 : weight;
}

void sampler_record(void *address, const struct request *request) {
    struct guard guard;
    if (!enter(&guard)) return;
    if (have_file()) {
        if (request->object) sort_previous_object(address);
        record(address, request);
    }
    leave(&guard);
}

struct held sampler_forget(void *address) {
    struct guard guard;
    struct held held = {0};
    if (!enter(&guard)) return held;
    uint16_t index = samples_find((uintptr_t)address);
    if (index) {
        held.sample = heap->samples[index];
        held.site = heap->sample_sites[index];
        held.serial = heap->sites[held.site].serial;
        samples_remove(index);
    }
    leave(&guard);
    return held;
}

/* Undoes sampler_forget, after a call that failed and left the block as it was. */
void sampler_restore(const struct held *held) {
    struct guard guard;
    if (!enter(&guard)) return;
    if (heap && heap->sites[held->site].serial == held->serial) samples_add(held->sample, held->site);
    leave(&guard);
}

/* Whether the lock-free look-ups may read the file. */
static bool mapped_here(void) { return LOAD(state) == ON && LOAD(heap); }

static uintptr_t end_of(void *address, size_t size) { return ((uintptr_t)address + size + page_mask) & ~page_mask; }

bool sampler_tracks_mapping(void *address, size_t size) {
    struct guard guard;
    if (!mapped_here() || !samples_may_overlap((uintptr_t)address, end_of(address, size)) || !enter(&guard))
        return false;
    bool tracked = samples_may_overlap((uintptr_t)address, end_of(address, size)); /* exact, under the lock */
    leave(&guard);
    return tracked;
}

void sampler_unmap(void *address, size_t size) {
    uintptr_t start = (uintptr_t)address, end = end_of(address, size);
    if (!mapped_here() || start & page_mask || end <= start) return;
    /* At shutdown the interpreter unmaps the frames of threads that still run; wait for one that is reading its own. */
    if (!__atomic_load_n(&walking_stack, __ATOMIC_SEQ_CST) && !samples_may_overlap(start, end)) return;
    struct guard guard;
    if (!enter(&guard)) return;
    samples_unmap(start, end);
    leave(&guard);
}

/* The child starts from nothing, so what it inherits stays charged to its parent, and no lock need be taken
 * before the fork. */
static void after_fork_in_child(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    file_unmap();
    walking_stack = false;
    forked = true;
    samples_reset();
    owner = syscall(SYS_getpid);
    if (!seeded) poisson_seed(poisson_random() ^ (uint64_t)owner);
    poisson = object_poisson = (struct poisson){0};
}

static bool under_sanitizer(void) {
#ifdef __SANITIZE_ADDRESS__
    return false;
#else
    return dlsym(RTLD_DEFAULT, "__sanitizer_get_ownership");
#endif
}

/* Whether an allocator that was loaded ahead of us takes the job's calls. */
static bool bypassed(void) {
    void *(*job_malloc)(size_t) = dlsym(RTLD_DEFAULT, "malloc");
    void (*job_free)(void *) = dlsym(RTLD_DEFAULT, "free");
    poisson.countdown = UINT64_MAX;
    job_free(job_malloc(1));
    bool unseen = poisson.countdown == UINT64_MAX;
    poisson.countdown = 0;
    return unseen;
}

static bool start(void) {
    if (!file_configure()) return false;
    file_remove_predecessor();
    /* Looked up by name because musl lacks it, and its loader refuses a library that needs what it lacks. */
    int (*register_atfork)(void *, void *, void *, void *) = dlsym(RTLD_DEFAULT, "__register_atfork");
    if (!register_atfork) return false;
    enum interpreter interpreter = python_detect();
    if (interpreter == NOT_PYTHON || under_sanitizer()) return false;

    Dl_info libc, allocator;
    void *first_malloc = dlsym(RTLD_DEFAULT, "__libc_malloc");
    glibc_malloc = first_malloc == (void *)next.malloc && dladdr(first_malloc, &allocator) &&
                   dladdr(register_atfork, &libc) && allocator.dli_fbase == libc.dli_fbase;
    notes = (interpreter == UNKNOWN_PYTHON ? NOTE_UNKNOWN_INTERPRETER : 0) | (glibc_malloc ? 0 : NOTE_OTHER_MALLOC);
    if (bypassed()) notes |= NOTE_BYPASSED | NOTE_OTHER_MALLOC;
    page_mask = (uintptr_t)getpagesize() - 1;
    owner = syscall(SYS_getpid);
    const char *seed = getenv("TACHO_HEAP_SEED");
    seeded = seed;
    poisson_seed(seed ? (uint64_t)atol(seed) : boot_time() ^ (uint64_t)owner << 40);
    if (register_atfork(NULL, NULL, after_fork_in_child, NULL)) return false;
    if (interpreter == KNOWN_PYTHON && !(notes & NOTE_BYPASSED)) objects_hook();
    return true;
}

__attribute__((constructor)) static void on_load(void) {
    int saved_errno = errno;
    next_resolve();
    STORE(state, start() ? ON : OFF);
    struct guard guard;
    if (notes & NOTE_BYPASSED && enter(&guard)) {
        have_file(); /* to carry the note, since no sample may ever come */
        leave(&guard);
    }
    dlerror(); /* or the job would be told of our failed look-ups */
    errno = saved_errno;
}
