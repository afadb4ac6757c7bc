/* Finds the site of an allocation on a GPU: its device and its Python stack. */
#include "sampler.h"

#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REFUSALS_PER_SEARCH = 1024 }; /* a table that is really full must not be searched for each block */

static uint16_t heads[MAX_GPU_SITES];
static uint32_t cursor, search_pause;
/* The latest backward() that was begun. Its own thread waits, while autograd's threads do the work. */
static struct {
    uint64_t print;
    uint32_t callers;
    struct site_key key;
} backward;

void gpu_sites_reset(void) {
    memset(heads, 0, sizeof heads);
    memset(&backward, 0, sizeof backward);
    cursor = search_pause = 0;
}

static inline bool is_autograd_thread(void) {
    static THREAD_LOCAL enum { UNASKED, YES, NO } known;
    if (known == UNASKED) {
        char name[16] = "";
        lock_block_signals();
        syscall(SYS_prctl, PR_GET_NAME, name);
        known = strncmp(name, "pt_autograd", 11) ? NO : YES;
    }
    return known == YES;
}

static bool is_model_or_optimizer(const char *file) {
    return strstr(file, "/torch/nn/modules/module.py") || strstr(file, "/torch/optim/");
}

void gpu_sites_note_backward(void) {
    if (is_autograd_thread()) return; /* a checkpoint's inner pass */
    const void *top_frame = python_top_frame();
    uint64_t print = python_print(top_frame, 0);
    if (print == backward.print) return;
    lock_block_signals();
    if (!python_stack(top_frame, &backward.key)) backward.key.depth = 0;
    backward.callers = python_callers_of(top_frame, is_model_or_optimizer);
    backward.print = print;
}

static bool holds_nothing(uint16_t index) {
    struct gpu_site *site = gpu_site_at(index);
    struct gpu_pool *pool = gpu_pools[site->device];
    bool was_in_peak = site->peak_number == pool->peak_number && site->at_peak;
    return !site->now.bytes && !site->at_failure.bytes && !was_in_peak && pool->failed_site != index;
}

static uint16_t reused_site(void) {
    if (search_pause && search_pause--) return 0;
    for (uint32_t left = gpus()->sites_used; left; left--) {
        uint16_t index = (uint16_t)(cursor = cursor % gpus()->sites_used + 1);
        if (!holds_nothing(index)) continue;
        uint16_t *link = &heads[gpu_site_at(index)->print % LENGTH(heads)];
        while (*link != index) link = &gpu_site_at(*link)->next;
        *link = gpu_site_at(index)->next;
        STORE(gpu_site_at(index)->print, 0);
        return index;
    }
    search_pause = REFUSALS_PER_SEARCH;
    return 0;
}

static uint16_t vacant_site(void) {
    uint32_t index = gpus()->sites_used + 1;
    bool has_room = index < tables.capacity[GPU_SITES] || tables_grow(GPU_SITES, GPU_SITES);
    if (!has_room || !(gpu_site_at(index)->key_at = file_append(sizeof(struct site_key), false))) return reused_site();
    STORE(gpus()->sites_used, index);
    return (uint16_t)index;
}

static void append_backward(struct site_key *key) {
    uint16_t outer = (uint16_t)min(backward.key.depth, MAX_DEPTH - min(key->depth, MAX_DEPTH / 4));
    if (key->depth > MAX_DEPTH - outer) key->frames[(key->depth = MAX_DEPTH - outer) - 1] |= CALLERS_OMITTED;
    memcpy(key->frames + key->depth, backward.key.frames, outer * sizeof *key->frames);
    key->depth += outer;
}

SLOW_PATH uint16_t new_site(uint8_t device, uint64_t print, const void *top_frame) {
    static struct site_key key;
    lock_block_signals();
    uint16_t index = vacant_site();
    if (!index) return 0;
    if (!python_stack(top_frame, &key)) key.depth = 0;
    if (is_autograd_thread()) append_backward(&key);
    struct gpu_site *site = gpu_site_at(index);
    *(struct site_key *)file_at(site->key_at) = key;
    *site = (struct gpu_site){
        .key_at = site->key_at,
        .device = device,
        .next = heads[print % LENGTH(heads)],
        .callers = is_autograd_thread() ? backward.callers : python_callers_of(top_frame, is_model_or_optimizer),
    };
    STORE(site->print, print);
    return heads[print % LENGTH(heads)] = index;
}

uint16_t gpu_site_here(uint8_t device) {
    const void *top_frame = python_top_frame();
    uint64_t print = python_print(top_frame, (is_autograd_thread() ? backward.print : 0) + device);
    uint16_t index = heads[print % LENGTH(heads)];
    while (index && gpu_site_at(index)->print != print) index = gpu_site_at(index)->next;
    return index ? index : new_site(device, print, top_frame);
}
