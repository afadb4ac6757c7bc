/* Grows the file's tables. Each is a list of segments, so an entry stays where a reader last saw it. */
#include "sampler.h"

#include <string.h>

static const struct {
    uint32_t entry_bytes, max_entries;
} shapes[TABLES] = {
    [SITES] = {sizeof(struct site), MAX_SITES},       [STACKS] = {sizeof(struct stack), MAX_SITES},
    [SAMPLE_SITES] = {sizeof(uint16_t), MAX_SAMPLES}, [SAMPLES] = {sizeof(struct sample), MAX_SAMPLES},
    [FRAMES] = {sizeof(struct frame), MAX_FRAMES},    [GPU_SITES] = {sizeof(struct gpu_site), MAX_GPU_SITES},
};
enum { FIRST_HIGH_BIT = 2, CACHE_ENTRIES_EACH = 8 };
_Static_assert(2 << FIRST_HIGH_BIT == FIRST_ENTRIES, "the highest bit of the first segment's last index");

struct tables tables;

/* Samples that the file has no room for. The totals stay right, and readers lose only these blocks' addresses. */
static struct sample private_samples[MAX_SAMPLES];
static uint16_t private_sample_sites[MAX_SAMPLES];

bool sample_is_in_file(uint32_t index) { return sample_at(index) != &private_samples[index]; }

/* The first segments fit in the page that the file begins with. */
void tables_reset(void) {
    memset(tables.capacity, 0, sizeof tables.capacity);
    tables_grow(SITES, FRAMES);
}

/* Doubles the tables from `first` to `last`, which are of one length: all of them, or none. */
bool tables_grow(enum table first, enum table last) {
    uint32_t had = tables.capacity[first], added = had ? had : FIRST_ENTRIES, bytes = 0;
    if (had == shapes[first].max_entries) return false;
    for (enum table table = first; table <= last; table++) bytes += added * shapes[table].entry_bytes;
    uint32_t offset = file_append(bytes, first == SAMPLE_SITES);
    int high_bit = 31 - __builtin_clz(had + added - 1);
    if (!offset && first == SAMPLE_SITES) {
        STORE(tables.bases[SAMPLE_SITES][high_bit], (uintptr_t)private_sample_sites);
        STORE(tables.bases[SAMPLES][high_bit], (uintptr_t)private_samples);
        tables.capacity[SAMPLE_SITES] = tables.capacity[SAMPLES] = had + added;
        add_note(file_shortage);
        return true;
    }
    if (!offset) return false;
    for (enum table table = first; table <= last; table++) {
        STORE(tables.bases[table][high_bit], (uintptr_t)file_at(offset) - had * shapes[table].entry_bytes);
        STORE(heap->segments[table][high_bit - FIRST_HIGH_BIT], offset);
        tables.capacity[table] = had + added;
        offset += added * shapes[table].entry_bytes;
    }
    return true;
}

/* Keeps a small process's entries in few pages. Setting the size to 0 beforehand empties the cache. */
void cache_fit(struct cache *cache, enum table table) {
    uint64_t size = CACHE_ENTRIES_EACH * tables.capacity[table];
    if (size > LENGTH(cache->entries)) size = LENGTH(cache->entries);
    if (!cache->size) memset(cache->entries, 0, size * sizeof *cache->entries);
    else /* an entry now belongs at its old place, or at one of the copies of it */
        for (uint64_t at = cache->size; at < size; at++) cache->entries[at] = cache->entries[at - cache->size];
    cache->size = size;
}
