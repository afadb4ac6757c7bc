/* The live samples, hashed by address. Mappings are in a sorted list too, since they can be freed in part.
 *
 * Look-ups take no lock. They answer "maybe" when `version` shows that they raced with a change.
 */
#include "sampler.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct buckets buckets;
uint64_t guessed_bytes;
static uint16_t mappings[MAX_SAMPLES]; /* highest address first, since the kernel maps downwards */
static uint32_t mapping_count, live;
static uint16_t first_free;
static uint64_t version, min_interval;

#define PEEK(variable) __atomic_load_n(&(variable), __ATOMIC_RELAXED)

static inline uint16_t *bucket_of(uintptr_t address) { return &buckets.first[bucket_number(address)]; }

static inline void note_use_of_bucket(uintptr_t address) {
    uint32_t number = bucket_number(address);
    uint64_t *word = &buckets.used[number / 64], bit = 1ull << number % 64;
    STORE(*word, buckets.first[number] ? *word | bit : *word & ~bit);
}

static void begin_change(void) {
    STORE(version, version + 1);
    __atomic_thread_fence(__ATOMIC_RELEASE);
}

static void end_change(void) {
    STORE(version, version + 1);
    heap->changes++;
}

static bool raced(uint64_t seen) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return seen & 1 || PEEK(version) != seen;
}

void samples_reset(bool inherited) {
    /* Fresh pages cost nothing until they are written. Clearing the parent's would copy them all. */
    long flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (inherited && syscall(SYS_mmap, &buckets, sizeof buckets, (long)(PROT_READ | PROT_WRITE), flags, -1L, 0L) == -1)
        memset(&buckets, 0, sizeof buckets);
    mapping_count = live = first_free = 0;
    version = min_interval = guessed_bytes = 0;
}

uint64_t samples_min_interval(void) { return PEEK(min_interval); }

bool samples_may_hold(uintptr_t address) {
    uint64_t seen = LOAD(version);
    uint16_t index = LOAD(*bucket_of(address));
    for (int steps = 0; index; index = PEEK(sample_at(index)->next))
        if (PEEK(sample_at(index)->address) == address || ++steps > 64) return true;
    return raced(seen);
}

uint16_t samples_find(uintptr_t address) {
    uint16_t index = *bucket_of(address);
    while (index && sample_at(index)->address != address) index = sample_at(index)->next;
    return index;
}

/* The position in `mappings` of the highest one that starts below `end`. */
static uint32_t position_below(uintptr_t end) {
    uint32_t low = 0, high = LOAD(mapping_count);
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (PEEK(sample_at(PEEK(mappings[middle]))->address) < end) high = middle;
        else low = middle + 1;
    }
    return low;
}

static uint16_t overlapping(uintptr_t start, uintptr_t end) {
    uint32_t position = position_below(end);
    if (position >= PEEK(mapping_count)) return 0;
    uint16_t index = PEEK(mappings[position]);
    return PEEK(sample_at(index)->address) + PEEK(sample_at(index)->size) > start ? index : 0;
}

bool samples_may_overlap(uintptr_t start, uintptr_t end) {
    uint64_t seen = LOAD(version);
    return overlapping(start, end) || raced(seen);
}

static inline void account(const struct sample *sample, struct site *site, int64_t sign) {
    uint64_t bytes = (uint64_t)sign * sample->weight;
    site->live_count += (uint64_t)sign * scale_of(sample);
    site->live_bytes += bytes;
    heap->live_bytes += bytes;
    if (sample->pooled) heap->pooled_bytes += bytes;
    if (sample->guessed) guessed_bytes += bytes;
}

void samples_remove(uint16_t index) {
    struct sample *sample = sample_at(index);
    struct site *site = site_at(*site_of_sample(index));
    begin_change();
    if (site->newest_sample == index) site->newest_sample = 0;
    if (sample->place) parking_release(sample);
    account(sample, site, -1);
    *site_of_sample(index) = 0;
    if (sample->mapping) {
        uint32_t position = position_below(sample->address + 1);
        memmove(mappings + position, mappings + position + 1, (--mapping_count - position) * sizeof *mappings);
    }
    uint16_t *link = bucket_of(sample->address);
    while (*link && *link != index) link = &sample_at(*link)->next;
    STORE(*link, sample->next);
    note_use_of_bucket(sample->address);
    STORE(sample->next, first_free);
    first_free = index;
    if (--live < MAX_SAMPLES / 4 && min_interval) STORE(min_interval, 0);
    end_change();
}

/* Makes room without bias: a light sample survives with probability weight / bar, and then weighs `bar`. */
static void thin(void) {
    uint64_t bar = min_interval ? min_interval : MIN_INTERVAL;
    lock_block_signals();
    while (live > MAX_SAMPLES * 3 / 4 && LOAD(sampler_state) == ON) {
        bar *= 2;
        for (uint32_t index = 1; index < MAX_SAMPLES; index++) {
            struct sample *sample = sample_at(index);
            if (!*site_of_sample(index) || sample->weight >= bar || sample->place) continue;
            if (poisson_random() % bar >= sample->weight) {
                samples_remove((uint16_t)index);
                continue;
            }
            account(sample, site_at(*site_of_sample(index)), -1);
            sample->weight = bar;
            account(sample, site_at(*site_of_sample(index)), 1);
        }
    }
    STORE(min_interval, bar);
    if (bar > DEFAULT_INTERVAL) add_note(NOTE_THINNED);
}

static uint16_t insert(struct sample sample, uint16_t site) {
    if (live == tables.capacity[SAMPLES] - 1 && !tables_grow(SAMPLE_SITES, SAMPLES)) thin();
    begin_change();
    uint16_t index = first_free;
    if (index) first_free = sample_at(index)->next;
    else index = (uint16_t)++heap->samples_used;
    sample.place = 0;
    sample.next = *bucket_of(sample.address);
    *sample_at(index) = sample;
    STORE(*bucket_of(sample.address), index);
    note_use_of_bucket(sample.address);
    if (sample.mapping) {
        uint32_t position = position_below(sample.address);
        memmove(mappings + position + 1, mappings + position, (mapping_count - position) * sizeof *mappings);
        mappings[position] = index;
        STORE(mapping_count, mapping_count + 1);
    }
    STORE(*site_of_sample(index), site);
    account(&sample, site_at(site), 1);
    live++;
    end_change();
    return index;
}

uint16_t samples_add(struct sample sample, uint16_t site) {
    /* Anything still recorded at this address was freed behind our back. */
    if (sample.mapping) samples_unmap(sample.address, sample.address + sample.size);
    uint16_t stale = samples_find(sample.address);
    if (stale) samples_remove(stale);
    return insert(sample, site);
}

static void keep_part(struct sample whole, uint16_t site, bool newest, uintptr_t start, uintptr_t end) {
    if (start >= end) return;
    struct sample part = {.address = start, .size = end - start, .mapping = true, .guessed = whole.guessed};
    part.weight = part.size * scale_of(&whole) / 256;
    uint16_t index = insert(part, site);
    if (newest && sample_is_in_file(index)) site_at(site)->newest_sample = index;
}

void samples_unmap(uintptr_t start, uintptr_t end) {
    for (uint16_t index; (index = overlapping(start, end));) {
        struct sample whole = *sample_at(index);
        uint16_t site = *site_of_sample(index);
        bool newest = site_at(site)->newest_sample == index;
        samples_remove(index);
        keep_part(whole, site, newest, whole.address, start);
        keep_part(whole, site, newest, end, whole.address + whole.size);
    }
}
