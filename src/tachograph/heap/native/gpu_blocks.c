/* The live blocks of GPU memory, by address, and their sites' totals. Each block counts exactly, unless the table fills. */
#include "sampler.h"

#include <string.h>

enum { BITS = 16, SLOTS = 1 << BITS, FIRST_BAR = 1024 };

static struct block {
    uintptr_t address;
    uint64_t site : 16, weight : 48;
} blocks[SLOTS];
static uint32_t live;
static uint64_t bar; /* a lighter block is kept with probability weight / bar, and then weighs `bar` */

void gpu_blocks_reset(void) {
    if (live) memset(blocks, 0, sizeof blocks);
    bar = live = 0;
}

static inline uint32_t home_of(uintptr_t address) { return (uint32_t)(address * 0x9e3779b97f4a7c15 >> (64 - BITS)); }

/* The slot that has the address, or else the empty one where it belongs. */
static inline uint32_t slot_of(uintptr_t address) {
    uint32_t slot = home_of(address);
    while (blocks[slot].address && blocks[slot].address != address) slot = (slot + 1) % SLOTS;
    return slot;
}

static inline void account(uint16_t index, int64_t change) {
    struct gpu_site *site = gpu_site_at(index);
    uint64_t peak_number = gpu_pools[site->device]->peak_number;
    if (site->peak_number != peak_number) site->at_peak = site->now.bytes, site->peak_number = peak_number;
    site->now.bytes += (uint64_t)change;
    if (change > 0 && site->now.bytes > site->most) site->most = site->now.bytes;
}

/* Later blocks move up into the gap, if a search for them would otherwise end there. */
static inline __attribute__((always_inline)) void remove_at(uint32_t gap) {
    account(blocks[gap].site, -(int64_t)blocks[gap].weight);
    for (uint32_t slot = (gap + 1) % SLOTS; blocks[slot].address; slot = (slot + 1) % SLOTS)
        if ((slot - home_of(blocks[slot].address)) % SLOTS >= (slot - gap) % SLOTS) blocks[gap] = blocks[slot], gap = slot;
    blocks[gap].address = 0;
    if (--live < SLOTS / 4) bar = 0;
}

SLOW_PATH void thin(void) {
    lock_block_signals();
    while (live > SLOTS / 2) {
        uint64_t least = bar = bar ? 2 * bar : FIRST_BAR;
        for (uint32_t slot = 0; slot < SLOTS; slot++) {
            struct block *block = &blocks[slot];
            while (block->address && block->weight < least && poisson_random() % least >= block->weight) remove_at(slot);
            if (!block->address || block->weight >= least) continue;
            account(block->site, (int64_t)(least - block->weight));
            block->weight = least;
        }
    }
    gpus()->is_thinned = true;
}

void gpu_blocks_add(uintptr_t address, uint64_t size, uint16_t site) {
    if (live >= SLOTS / 4 * 3) thin();
    if (size < bar) {
        if (poisson_random() % bar >= size) return;
        size = bar;
    }
    struct block *block = &blocks[slot_of(address)];
    if (block->address) account(block->site, -(int64_t)block->weight); /* it was freed behind our back */
    else live++;
    *block = (struct block){address, site, size};
    account(site, (int64_t)size);
}

void gpu_blocks_remove(uintptr_t address) {
    uint32_t slot = slot_of(address);
    if (blocks[slot].address) remove_at(slot);
}
