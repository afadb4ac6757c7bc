/* Finds a sample's site, by the cheapest way that the stack and the thread's budget of time allow. */
#include "sampler.h"

#include <string.h>

enum {
    /* Outer frames are guessed only for a site that has freed nearly all of the much that it allocated. */
    MIN_CHURN = 32 << 20,
    MAX_SITE_HOLDS = 4 << 20,
    MAX_GUESSED = 16 << 20, /* live in the whole process, so no more than this can have the wrong callers */
};

/* 0 below 64 KiB, then one class for each factor of 4. */
static uint8_t size_class(size_t size) { return size >> 16 ? (uint8_t)((49 - __builtin_clzll(size)) / 2) : 0; }

SLOW_PATH uint16_t describe_site(const struct request *request, uint32_t window_id, const void *top_frame) {
    static struct site_key key; /* off the stack, which may be a small one */
    lock_block_signals();
    file_shortage = 0;
    const struct library *library = library_of(request->caller);
    key.library = library->name ? intern_text(library->name, strlen(library->name)) : 0;
    key.window_id = window_id;
    key.size_class = size_class(request->size);
    key.kind = mapping_arena                                                       ? KIND_REUSED
               : request->mapping && !library_holds(library, interpreter_address) ? KIND_LIBRARY_MAPPING
                                                                                  : KIND_BLOCK;
    uint16_t site = python_stack(top_frame, &key) ? intern_site(&key) : 0;
    if (!site) add_note(file_shortage ? file_shortage : NOTE_TABLES_FULL);
    return site ? site : OVERFLOW_SITE;
}

/* A stack that found no room tries again, as time allows. */
static uint16_t known_site(uint64_t print, const struct sample *sample) {
    uint16_t site = cache_get(&known_stacks, print);
    if (site != OVERFLOW_SITE) return site;
    pace_tick();
    return pace_is_behind() && sample->size < HUGE_BLOCK ? site : 0;
}

static bool churns(const struct site *site) { return site->total_bytes >= MIN_CHURN + 2 * site->live_bytes; }

static bool may_guess(uint16_t site, const struct sample *sample) {
    return pace_is_behind() && parking_unparked_bytes(site) < MAX_SITE_HOLDS &&
           guessed_bytes + sample->weight <= MAX_GUESSED;
}

/* Without bias: a light sample survives with probability weight / bar, and then weighs `bar`. */
static bool survives_thinning(struct sample *sample) {
    uint64_t bar = pace_min_weight();
    if (sample->weight >= bar) return true;
    if (!(heap->notes & NOTE_THINNED_FOR_TIME)) add_note(NOTE_THINNED_FOR_TIME);
    if (poisson_random() % bar >= sample->weight) return false;
    sample->weight = bar;
    return true;
}

static inline struct walk inner_walk(const struct request *request, uint32_t window_id, const void *top_frame) {
    uint64_t traits = (uint64_t)window_id << 16 | size_class(request->size) << 2 | request->mapping << 1 | mapping_arena;
    uint64_t seed = fold(traits, (uintptr_t)request->caller);
    struct walk walk = python_walk((struct walk){seed, top_frame}, INNER_FRAMES);
    if (walk.frame) walk.print = ~walk.print; /* or a stack that ends here would have the same */
    return walk;
}

/* A profiler's window has asked for detail, so its samples are not parked, guessed or thinned. */
struct attribution attribute(const struct request *request, uint32_t window_id, struct sample *sample) {
    const void *top_frame = python_top_frame();
    struct walk walk = inner_walk(request, window_id, top_frame);
    bool is_deep = walk.frame;
    uint64_t print = walk.print;
    uint16_t site = known_site(print, sample);
    if (site == OVERFLOW_SITE) return (struct attribution){.site = site};
    bool is_churn = site && !window_id && churns(site_at(site));
    if (site && !is_deep) return (struct attribution){site, is_churn};
    if (is_churn && may_guess(site, sample)) {
        pace_tick();
        sample->guessed = true;
        return (struct attribution){site, true};
    }
    if (is_deep && !window_id && !survives_thinning(sample)) return (struct attribution){0};

    uint64_t began = boot_time();
    walk = python_walk(walk, MAX_WALK - INNER_FRAMES);
    site = is_deep ? known_site(walk.print, sample) : 0;
    if (!site) {
        site = describe_site(request, window_id, top_frame);
        cache_put(&known_stacks, walk.print, site);
    }
    cache_put(&known_stacks, print, site);
    if (!window_id) pace_charge(boot_time() - began);
    return (struct attribution){.site = site};
}
