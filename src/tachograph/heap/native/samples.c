/* The live samples, hashed by address. Mappings are in a sorted list too, since they can be freed in part.
 *
 * Look-ups take no lock. They answer "maybe" when `version` shows that they raced with a change.
 */
#include "sampler.h"

#include <string.h>

uint16_t buckets[1 << 16];
static uint16_t mappings[MAX_SAMPLES]; /* highest address first, since the kernel maps downwards */
static uint32_t mapping_count, live;
static uint16_t first_free;
static uint64_t version, min_interval;

#define PEEK(variable) __atomic_load_n(&(variable), __ATOMIC_RELAXED)

static void begin_change(void) {
    STORE(version, version + 1);
    __atomic_thread_fence(__ATOMIC_RELEASE);
}

static void end_change(void) {
    STORE(version, version + 1);
    heap->header.changes++;
}

static bool raced(uint64_t seen) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return seen & 1 || PEEK(version) != seen;
}

void samples_reset(void) {
    if (version) memset(buckets, 0, sizeof buckets);
    mapping_count = live = first_free = 0;
    version = min_interval = 0;
}

uint64_t samples_min_interval(void) { return PEEK(min_interval); }

bool samples_may_hold(uintptr_t address) {
    uint64_t seen = LOAD(version);
    uint16_t index = LOAD(*bucket_of(address));
    for (int steps = 0; index; index = PEEK(heap->samples[index].next))
        if (PEEK(heap->samples[index].address) == address || ++steps > 64) return true;
    return raced(seen);
}

uint16_t samples_find(uintptr_t address) {
    uint16_t index = *bucket_of(address);
    while (index && heap->samples[index].address != address) index = heap->samples[index].next;
    return index;
}

/* The position in `mappings` of the highest one that starts below `end`. */
static uint32_t position_below(uintptr_t end) {
    uint32_t low = 0, high = LOAD(mapping_count);
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (PEEK(heap->samples[PEEK(mappings[middle])].address) < end) high = middle;
        else low = middle + 1;
    }
    return low;
}

static uint16_t overlapping(uintptr_t start, uintptr_t end) {
    uint32_t position = position_below(end);
    if (position >= PEEK(mapping_count)) return 0;
    uint16_t index = PEEK(mappings[position]);
    return PEEK(heap->samples[index].address) + PEEK(heap->samples[index].size) > start ? index : 0;
}

bool samples_may_overlap(uintptr_t start, uintptr_t end) {
    uint64_t seen = LOAD(version);
    return overlapping(start, end) || raced(seen);
}

static void account(uint16_t index, int64_t sign) {
    const struct sample *sample = &heap->samples[index];
    struct site *site = &heap->sites[heap->sample_sites[index]];
    uint64_t bytes = (uint64_t)sign * sample->weight;
    site->live_count += (uint64_t)sign * scale_of(sample);
    site->live_bytes += bytes;
    heap->header.live_bytes += bytes;
    if (sample->pooled) heap->header.pooled_bytes += bytes;
}

void samples_remove(uint16_t index) {
    struct sample *sample = &heap->samples[index];
    struct site *site = &heap->sites[heap->sample_sites[index]];
    begin_change();
    if (site->newest_sample == index) site->newest_sample = 0;
    account(index, -1);
    heap->sample_sites[index] = 0;
    if (sample->mapping) {
        uint32_t position = position_below(sample->address + 1);
        memmove(mappings + position, mappings + position + 1, (--mapping_count - position) * sizeof *mappings);
    }
    uint16_t *link = bucket_of(sample->address);
    while (*link != index) link = &heap->samples[*link].next;
    STORE(*link, sample->next);
    STORE(sample->next, first_free);
    first_free = index;
    if (--live < MAX_SAMPLES / 4 && min_interval) STORE(min_interval, 0);
    end_change();
}

/* Makes room without bias: a light sample survives with probability weight / bar, and then weighs `bar`. */
static void thin(void) {
    uint64_t bar = min_interval ? min_interval : MIN_INTERVAL;
    while (live > MAX_SAMPLES * 3 / 4) {
        bar *= 2;
        for (uint32_t index = 1; index < MAX_SAMPLES; index++) {
            struct sample *sample = &heap->samples[index];
            if (!heap->sample_sites[index] || sample->weight >= bar) continue;
            if (poisson_random() % bar >= sample->weight) {
                samples_remove((uint16_t)index);
                continue;
            }
            account((uint16_t)index, -1);
            sample->weight = bar;
            account((uint16_t)index, 1);
        }
    }
    STORE(min_interval, bar);
    if (bar > DEFAULT_INTERVAL) heap->header.notes |= NOTE_THINNED;
}

static uint16_t insert(struct sample sample, uint16_t site) {
    if (live == MAX_SAMPLES - 1) thin();
    begin_change();
    uint16_t index = first_free;
    if (index) first_free = heap->samples[index].next;
    else index = (uint16_t)++heap->header.samples_used;
    sample.next = *bucket_of(sample.address);
    heap->samples[index] = sample;
    STORE(*bucket_of(sample.address), index);
    if (sample.mapping) {
        uint32_t position = position_below(sample.address);
        memmove(mappings + position + 1, mappings + position, (mapping_count - position) * sizeof *mappings);
        mappings[position] = index;
        STORE(mapping_count, mapping_count + 1);
    }
    STORE(heap->sample_sites[index], site);
    account(index, 1);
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
    struct sample part = {.address = start, .size = end - start, .mapping = true};
    part.weight = part.size * scale_of(&whole) / 256;
    uint16_t index = insert(part, site);
    if (newest) heap->sites[site].newest_sample = index;
}

void samples_unmap(uintptr_t start, uintptr_t end) {
    for (uint16_t index; (index = overlapping(start, end));) {
        struct sample whole = heap->samples[index];
        uint16_t site = heap->sample_sites[index];
        bool newest = heap->sites[site].newest_sample == index;
        samples_remove(index);
        keep_part(whole, site, newest, whole.address, start);
        keep_part(whole, site, newest, end, whole.address + whole.size);
    }
}
