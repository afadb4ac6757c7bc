/* Interns text, frames and sites. The entries are in the file; the indexes that find them are private. */
#include "sampler.h"

#include <string.h>

enum { MAX_TEXTS = 8192, SWEEP_PAUSE = 1024 };

/* Open addressing, never more than half full. */
static uint32_t text_index[2 * MAX_TEXTS];
static uint16_t frame_index[2 * MAX_FRAMES];
static uint16_t site_index[2 * MAX_SITES];
static uint32_t text_count, text_used, frames_used, last_serial, sweep_cursor, sweep_pause;

#define PROBE(index, slot, hash) \
    for (slot = (hash) % LENGTH(index); index[slot]; slot = (slot + 1) % LENGTH(index))

void sites_reset(void) {
    if (text_used) {
        memset(text_index, 0, sizeof text_index);
        memset(frame_index, 0, sizeof frame_index);
        memset(site_index, 0, sizeof site_index);
    }
    text_count = frames_used = sweep_pause = 0;
    text_used = 1;
    sweep_cursor = MAX_SITES;
    heap->sites[OVERFLOW_SITE].serial = last_serial = 1;
    heap->header.sites_used = OVERFLOW_SITE;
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

uint32_t intern_text(const char *text, size_t length) {
    size_t slot;
    PROBE(text_index, slot, hash_bytes(text, length)) {
        const char *stored = heap->text + text_index[slot];
        if (!strncmp(stored, text, length) && !stored[length]) return text_index[slot];
    }
    if (text_count == MAX_TEXTS || length >= TEXT_BYTES - text_used) return 0;
    memcpy(heap->text + text_used, text, length);
    text_index[slot] = text_used;
    text_used += (uint32_t)length + 1;
    text_count++;
    return text_index[slot];
}

uint16_t intern_frame(struct frame frame) {
    size_t slot;
    PROBE(frame_index, slot, hash_bytes(&frame, sizeof frame))
        if (!memcmp(&heap->frames[frame_index[slot]], &frame, sizeof frame)) return frame_index[slot];
    if (frames_used == MAX_FRAMES - 1) return 0;
    heap->frames[++frames_used] = frame;
    return frame_index[slot] = (uint16_t)frames_used;
}

static size_t key_size(const struct site_key *key) {
    return offsetof(struct site_key, frames) + key->depth * sizeof *key->frames;
}

static uint16_t *slot_of(const struct site_key *key) {
    size_t slot, size = key_size(key);
    PROBE(site_index, slot, hash_bytes(key, size))
        if (!memcmp(&heap->stacks[site_index[slot]].key, key, size)) break;
    return &site_index[slot];
}

/* Frees the sites that hold nothing, so that a long run never fills up with passing ones. */
static void sweep(uint32_t open_window) {
    memset(site_index, 0, sizeof site_index);
    for (uint16_t id = OVERFLOW_SITE + 1; id < MAX_SITES; id++) {
        const struct site_key *key = &heap->stacks[id].key;
        if (heap->sites[id].live_bytes || (open_window && key->window_id == open_window)) *slot_of(key) = id;
        else STORE(heap->sites[id].serial, 0);
    }
    sweep_cursor = OVERFLOW_SITE + 1;
}

static uint16_t next_swept(void) {
    while (sweep_cursor < MAX_SITES && heap->sites[sweep_cursor].serial) sweep_cursor++;
    return sweep_cursor < MAX_SITES ? (uint16_t)sweep_cursor : 0;
}

static uint16_t vacant_site(uint32_t open_window) {
    if (heap->header.sites_used < MAX_SITES - 1) return (uint16_t)++heap->header.sites_used;
    /* A table that is really full must not cost a sweep for each sample. */
    if (sweep_pause) sweep_pause--;
    if (!next_swept() && !sweep_pause) {
        sweep(open_window);
        sweep_pause = SWEEP_PAUSE;
    }
    return next_swept();
}

uint16_t intern_site(const struct site_key *key) {
    uint16_t id = *slot_of(key);
    if (id || !(id = vacant_site(key->window_id))) return id;
    struct stack *stack = &heap->stacks[id];
    __atomic_store_n(&stack->serial, 0, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    memcpy(&stack->key, key, key_size(key));
    heap->sites[id].total_bytes = heap->sites[id].total_count = 0;
    if (!++last_serial) last_serial++;
    STORE(stack->serial, last_serial);
    STORE(heap->sites[id].serial, last_serial);
    return *slot_of(key) = id;
}
