/* Starts the sampler, follows fork, and records what the hooks have sampled. */
#include "sampler.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool forked, seeded, glibc_malloc;
static uint32_t notes;
static uintptr_t page_mask;
static uint64_t missed_bytes; /* sampled while there was no file */

/* The file is made at the first sample, so a child that only execs never has one. */
bool sampler_have_file(uint64_t weight) {
    file_justified_by = (heap ? heap->live_bytes : 0) + missed_bytes + weight;
    if (heap) return true;
    int error = file_create();
    if (error == ENOENT || error == EACCES) STORE(sampler_state, OFF); /* the run is over, or the user has changed */
    if (error) {
        missed_bytes += weight;
        return false;
    }
    tables_reset();
    sites_reset();
    samples_reset(forked);
    python_reset();
    heap->notes = notes | (missed_bytes ? file_shortage : 0);
    missed_bytes = 0;
    heap->forked = forked;
    heap->created = boot_time();
    STORE(heap->magic, FILE_MAGIC);
    return true;
}

static bool window_open(void) {
    uint64_t until = LOAD(heap) ? LOAD(heap->window_until) : 0;
    return until && boot_time() < until;
}

static uint64_t wanted_interval(void) {
    uint64_t interval = window_open() ? heap->window_interval : DEFAULT_INTERVAL;
    if (interval < MIN_INTERVAL) interval = MIN_INTERVAL;
    return interval > samples_min_interval() ? interval : samples_min_interval();
}

/* Says whether the block is in one of glibc's heaps, and notes the heap. Its flags are in the word before it. */
static bool note_glibc_heap(void *block) {
    enum { OWN_MAPPING = 2, THREAD_HEAP = 4 };
    uintptr_t address = (uintptr_t)block;
    bool tagged = address >> 56;
    if (!glibc_malloc || address & 1 || tagged) return false;
    size_t flags = ((volatile size_t *)block)[-1];
    if (flags & THREAD_HEAP) {
        uint32_t number = (uint32_t)(address >> 26);
        if (!heap->thread_heaps_at) STORE(heap->thread_heaps_at, file_append(THREAD_HEAPS * sizeof number, true));
        if (heap->thread_heaps_at) ((uint32_t *)file_at(heap->thread_heaps_at))[number % THREAD_HEAPS] = number;
    }
    return !(flags & OWN_MAPPING);
}

static void record(void *address, const struct request *request) {
    /* The blocks that a preloaded allocator cuts from its mappings are sampled already. */
    if (request->mapping && library_holds(library_of(request->caller), next.malloc)) return;
    if (request->maybe_file && !is_anonymous_memory(address)) return;
    struct sample sample = {.address = (uintptr_t)address, .size = request->size, .weight = request->weight};
    struct attribution found = attribute(request, window_open() ? heap->window_id : 0, &sample);
    if (!found.site) return;
    struct site *site = site_at(found.site);
    sample.mapping = request->mapping && !(sample.address & 1);
    sample.pooled = !request->mapping && !request->object && note_glibc_heap(address);
    if (!(sample.address & 1)) {
        site->total_bytes += sample.weight;
        site->total_count += scale_of(&sample);
    }
    uint16_t index = samples_add(sample, found.site);
    if (!sample_is_in_file(index)) index = 0;
    if (found.may_park && index) parking_offer(index, request);
    if (sample.size >= LARGE_BLOCK) {
        site->newest_time = recent_time(sample.size >= HUGE_BLOCK);
        STORE(site->newest_sample, index);
        STORE(heap->changes, heap->changes + 1);
    }
}

/* An object has no type yet when it is sampled, so each is looked at when the next one is. */
static void sort_previous_object(void *address) {
    static struct site_key key;
    static void *previous;
    uint16_t index = samples_find((uintptr_t)previous);
    if (index && !sample_at(index)->mapping && !sample_at(index)->place && python_reuses(previous, sample_at(index)->size)) {
        key = stack_at(*site_of_sample(index))->key;
        key.kind = KIND_REUSED;
        uint16_t site = *site_of_sample(index) == OVERFLOW_SITE ? 0 : intern_site(&key);
        samples_add(*sample_at(index), site ? site : OVERFLOW_SITE);
    }
    previous = address;
}

/* A test build's sanitizer allocates before it can check an address. */
__attribute__((no_sanitize("address"))) uint64_t sampler_weigh(struct poisson *own, size_t size) {
    if (LOAD(sampler_state) != ON) {
        own->countdown = LOAD(sampler_state) == OFF ? UINT64_MAX : 0;
        return 0;
    }
    uint64_t weight = poisson_draw(own, size, wanted_interval());
    bool beyond_any_address_space = size >> 48;
    return beyond_any_address_space ? 0 : weight;
}

SLOW_PATH void record_under_lock(void *address, const struct request *request) {
    if (!lock_enter()) return;
    if (sampler_have_file(request->weight)) {
        if (request->object) sort_previous_object(address);
        record(address, request);
    }
    lock_leave();
}

void sampler_record(void *address, const struct request *request) {
    if (!parking_reuse(address, request)) record_under_lock(address, request);
}

/* It makes the file if need be, since no sample may ever come. */
void sampler_note(enum note note) {
    if (!lock_enter()) return;
    notes |= note;
    if (sampler_have_file(0)) add_note(note);
    lock_leave();
}

/* Whether the lock-free look-ups may read the file. Until a forked child has one, the indexes are its parent's. */
static bool mapped_here(void) { return LOAD(sampler_state) == ON && LOAD(heap) && owns_tables() && LOAD(heap->magic); }

static bool enter_if_sampled(void *address) {
    return mapped_here() && samples_may_hold((uintptr_t)address) && lock_enter();
}

SLOW_PATH void free_under_lock(void *address) {
    if (!enter_if_sampled(address)) return;
    uint16_t index = samples_find((uintptr_t)address);
    if (index) samples_remove(index);
    lock_leave();
}

void sampler_free(void *address) {
    if (!parking_free(address)) free_under_lock(address);
}

/* The same, for a call that may fail. */
struct held sampler_forget(void *address) {
    struct held held = {0};
    if (!enter_if_sampled(address)) return held;
    uint16_t index = samples_find((uintptr_t)address);
    if (index && !parking_has_freed(sample_at(index))) {
        held.sample = *sample_at(index);
        held.site = *site_of_sample(index);
        held.serial = site_at(held.site)->serial;
    }
    if (index) samples_remove(index);
    lock_leave();
    return held;
}

/* Undoes sampler_forget, after a call that failed and left the block as it was. */
void sampler_restore(const struct held *held) {
    if (!lock_enter()) return;
    if (heap) samples_add(held->sample, site_at(held->site)->serial == held->serial ? held->site : OVERFLOW_SITE);
    lock_leave();
}

static uintptr_t end_of(void *address, size_t size) { return ((uintptr_t)address + size + page_mask) & ~page_mask; }

bool sampler_tracks_mapping(void *address, size_t size) {
    if (!mapped_here() || !samples_may_overlap((uintptr_t)address, end_of(address, size)) || !lock_enter())
        return false;
    bool tracked = samples_may_overlap((uintptr_t)address, end_of(address, size)); /* exact, under the lock */
    lock_leave();
    return tracked;
}

void sampler_unmap(void *address, size_t size) {
    uintptr_t start = (uintptr_t)address, end = end_of(address, size);
    if (!mapped_here() || start & page_mask || end <= start) return;
    /* At shutdown the interpreter unmaps the frames of threads that still run; wait for one that is reading its own. */
    parking_await_walk();
    if ((!lock_is_held() && !samples_may_overlap(start, end)) || !lock_enter()) return;
    samples_unmap(start, end);
    lock_leave();
}

/* The child starts from nothing, so what it inherits stays charged to its parent, and no lock need be taken
 * before the fork. Most children never take a sample, so the tables are cleared only when one does. */
static void after_fork_in_child(void) {
    if (lock_is_held()) libraries_reset();
    bool was_interrupted = lock_after_fork();
    if (!was_interrupted) gpu_forget();
    file_forget(was_interrupted);
    forked = true;
    missed_bytes = 0;
    pace_reset();
    parking_reset();
    if (!seeded) poisson_seed(poisson_random() ^ (uint64_t)syscall(SYS_getpid));
    poisson = object_poisson = (struct poisson){0};
}

static bool under_sanitizer(void) {
#ifdef __SANITIZE_ADDRESS__
    return false;
#else
    return symbol("__sanitizer_get_ownership");
#endif
}

/* Whether an allocator that was loaded ahead of us takes the job's calls. */
static bool bypassed(void) {
    void *(*job_malloc)(size_t) = symbol("malloc");
    void (*job_free)(void *) = symbol("free");
    poisson.countdown = UINT64_MAX;
    job_free(job_malloc(1));
    bool unseen = poisson.countdown == UINT64_MAX;
    poisson.countdown = 0;
    return unseen;
}

static bool start(void) {
    if (!folder_configure()) return false;
    file_remove_predecessor();
    bool has_stacks = access_start();
    /* Looked up by name because musl lacks it, and its loader refuses a library that needs what it lacks. */
    int (*register_atfork)(void *, void *, void *, void *) = symbol("__register_atfork");
    if (!register_atfork || (has_stacks && register_atfork(NULL, NULL, access_grant, NULL))) return false;
    enum interpreter interpreter = python_detect();
    if (interpreter == NOT_PYTHON || under_sanitizer()) return false;
    if ((collectives_are_counted = has_stacks)) crash_start();

    Dl_info libc, allocator;
    void *first_malloc = symbol("__libc_malloc");
    glibc_malloc = first_malloc == (void *)next.malloc && dladdr(first_malloc, &allocator) &&
                   dladdr(register_atfork, &libc) && allocator.dli_fbase == libc.dli_fbase;
    notes = (interpreter == UNKNOWN_PYTHON ? NOTE_UNKNOWN_INTERPRETER : 0) | (glibc_malloc ? 0 : NOTE_OTHER_MALLOC);
    if (bypassed()) notes |= NOTE_BYPASSED | NOTE_OTHER_MALLOC;
    page_mask = (uintptr_t)getpagesize() - 1;
    clock_resolve();
    lock_start();
    const char *seed = getenv("TACHO_HEAP_SEED");
    seeded = seed;
    poisson_seed(seed ? (uint64_t)atol(seed) : boot_time() ^ (uint64_t)getpid() << 40);
    if (register_atfork(NULL, NULL, after_fork_in_child, NULL)) return false;
    if (interpreter == KNOWN_PYTHON && !(notes & NOTE_BYPASSED)) objects_hook();
    return true;
}

__attribute__((constructor)) static void on_load(void) {
    int saved_errno = errno;
    next_resolve();
    STORE(sampler_state, start() ? ON : OFF);
    if (notes & NOTE_BYPASSED) sampler_note(NOTE_BYPASSED);
    dlerror(); /* or the job would be told of our failed look-ups */
    errno = saved_errno;
}
