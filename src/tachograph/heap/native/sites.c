/* Interns names, frames and sites. The entries are in the file, chained by hash; the chains' heads are private. */
#include "sampler.h"

#include <string.h>

enum { MIN_SWEPT_SITES = 32 };
/* A window's sites outlast it by this long, for its profiler to read them. */
static const uint64_t WINDOW_KEPT = 60000000000;

static struct {
    uint32_t texts[512];
    uint16_t frames[2048];
    uint16_t sites[1024];
} heads;
static uint32_t text_used, frames_used, last_serial, sweep_cursor, sweep_pause;
static uint64_t window_seen_at;
static bool crowded; /* the latest sweep freed few */
struct cache known_stacks;

void sites_reset(void) {
    memset(&heads, 0, sizeof heads);
    known_stacks.size = 0;
    cache_fit(&known_stacks, SITES);
    text_used = frames_used = sweep_pause = 0;
    crowded = false;
    sweep_cursor = MAX_SITES;
    site_at(OVERFLOW_SITE)->serial = last_serial = 1;
    heap->sites_used = OVERFLOW_SITE;
}

static uint64_t hash_bytes(const void *bytes, size_t length) {
    uint64_t hash = length, word;
    const char *at = bytes;
    for (; length >= sizeof word; at += sizeof word, length -= sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = mix(hash, word);
    }
    for (word = 0; length; length--) word = word << 8 | (uint8_t)*at++;
    return mix(hash, word);
}

/* The offset of the next name in its chain comes just before each. */
static uint32_t *link_of_text(uint32_t offset) { return (uint32_t *)file_at(offset) - 1; }

uint32_t intern_text(const char *text, size_t length) {
    uint32_t *head = &heads.texts[hash_bytes(text, length) % LENGTH(heads.texts)], offset;
    for (offset = *head; offset; offset = *link_of_text(offset)) {
        const char *stored = file_at(offset);
        if (!strncmp(stored, text, length) && !stored[length]) return offset;
    }
    size_t bytes = (sizeof offset + length + 8) & ~(size_t)7;
    if (bytes > TEXT_BYTES - text_used || !(offset = file_append(bytes, false))) return 0;
    text_used += (uint32_t)bytes;
    offset += sizeof offset;
    memcpy(file_at(offset), text, length);
    *link_of_text(offset) = *head;
    return *head = offset;
}

uint16_t intern_frame(struct frame frame) {
    size_t size = offsetof(struct frame, next);
    uint16_t *head = &heads.frames[hash_bytes(&frame, size) % LENGTH(heads.frames)];
    for (uint32_t id = *head; id; id = frame_at(id)->next)
        if (!memcmp(frame_at(id), &frame, size)) return (uint16_t)id;
    if (frames_used == tables.capacity[FRAMES] - 1 && !tables_grow(FRAMES, FRAMES)) return 0;
    frame.next = *head;
    *frame_at(++frames_used) = frame;
    return *head = (uint16_t)frames_used;
}

static size_t key_size(const struct site_key *key) {
    return offsetof(struct site_key, frames) + key->depth * sizeof *key->frames;
}

static uint16_t *head_of(const struct site_key *key) {
    return &heads.sites[hash_bytes(key, key_size(key)) % LENGTH(heads.sites)];
}

static void link_site(uint16_t id) {
    uint16_t *head = head_of(&stack_at(id)->key);
    site_at(id)->next = *head;
    *head = id;
}

/* Frees the sites that hold nothing, so that passing ones take no lasting room. */
static void sweep(void) {
    uint32_t capacity = tables.capacity[SITES], freed = 0;
    uint32_t window = window_seen_at && boot_time() - window_seen_at < WINDOW_KEPT ? heap->window_id : 0;
    if (LOAD(heap->window_until)) window = heap->window_id;
    memset(heads.sites, 0, sizeof heads.sites);
    for (uint16_t id = OVERFLOW_SITE + 1; id < capacity; id++) {
        if (site_at(id)->live_bytes || (window && stack_at(id)->key.window_id == window)) {
            link_site(id);
        } else {
            STORE(site_at(id)->serial, 0);
            freed++;
        }
    }
    for (uint64_t *entry = known_stacks.entries; entry < known_stacks.entries + known_stacks.size; entry++)
        if (!site_at((uint16_t)*entry)->serial) *entry = 0;
    sweep_cursor = OVERFLOW_SITE + 1;
    crowded = freed < capacity / 4;
    sweep_pause = crowded ? capacity / 8 : 0; /* a table that is really full must not cost a sweep for each sample */
}

static uint16_t next_swept(void) {
    while (sweep_cursor <= heap->sites_used && site_at(sweep_cursor)->serial) sweep_cursor++;
    return sweep_cursor <= heap->sites_used ? (uint16_t)sweep_cursor : 0;
}

static uint16_t first_of_new_segment(void) {
    if (!tables_grow(SITES, STACKS)) return 0;
    cache_fit(&known_stacks, SITES);
    crowded = false;
    sweep_pause = 0;
    return (uint16_t)++heap->sites_used;
}

static uint16_t vacant_site(void) {
    if (heap->sites_used < tables.capacity[SITES] - 1) return (uint16_t)++heap->sites_used;
    if (sweep_pause) sweep_pause--;
    uint16_t id = next_swept();
    /* A thread that is behind may be naming the same stacks again after each sweep. */
    bool grows_first = tables.capacity[SITES] < MIN_SWEPT_SITES || crowded || pace_is_behind();
    if (id || (grows_first && (id = first_of_new_segment()))) return id;
    if (!sweep_pause) sweep();
    return (id = next_swept()) || grows_first ? id : first_of_new_segment();
}

uint16_t intern_site(const struct site_key *key) {
    if (key->window_id) window_seen_at = boot_time();
    uint16_t id = *head_of(key);
    while (id && memcmp(&stack_at(id)->key, key, key_size(key))) id = site_at(id)->next;
    if (id) return id;
    lock_block_signals();
    if (!(id = vacant_site())) return 0;
    struct stack *stack = stack_at(id);
    __atomic_store_n(&stack->serial, 0, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    memcpy(&stack->key, key, key_size(key));
    site_at(id)->total_bytes = site_at(id)->total_count = 0;
    if (!++last_serial) last_serial++;
    STORE(stack->serial, last_serial);
    STORE(site_at(id)->serial, last_serial);
    link_site(id);
    return id;
}
