/* Lets a tight loop free a sampled block and get it again, with no lock and no change to the tables.
 *
 * The samples of up to four such blocks are parked. Freeing one only sets a flag in the header, which readers allow
 * for. If the same stack then gets the same block, the flag is cleared. Anything else takes the usual way.
 *
 * One thread does this: the first that needs to. Nothing races with it. It alone parks samples, and another thread
 * removes one only while that thread has the block's address to itself.
 */
#include "sampler.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MIN_SIZE = 4 << 10, MAX_NAPS = 10000 };
enum { MAX_REUSES = 1024 }; /* then the stack is read in earnest again */

static struct place {
    uintptr_t address;
    uint64_t size, weight, position;
    const void *caller;
    uint32_t reuses_left;
    bool guessed;
} places[PARKING_PLACES];
static unsigned next_place;
static bool claimed, walking;
static THREAD_LOCAL bool is_mine;

void parking_reset(void) {
    if (claimed) claimed = walking = is_mine = false;
}

/* Its place, or -1. */
static inline int place_of(uintptr_t address) {
    for (int at = 0; at < PARKING_PLACES; at++)
        if (places[at].address == address && LOAD(heap->parked[at].sample)) return at;
    return -1;
}

static inline bool is_usable(void) { return is_mine && LOAD(sampler_state) == ON && owns_tables(); }

bool parking_free(void *address) {
    int at = is_usable() ? place_of((uintptr_t)address) : -1;
    if (at >= 0) STORE(heap->parked[at].freed, true);
    return at >= 0;
}

bool parking_reuse(void *address, const struct request *request) {
    int at = is_usable() ? place_of((uintptr_t)address) : -1;
    if (at < 0 || heap->window_until | heap->stop) return false;
    struct place *place = &places[at];
    if (place->size != request->size || place->weight != request->weight || place->caller != request->caller) return false;
    if (!place->reuses_left) return false;
    place->reuses_left--;
    if (place->guessed) {
        pace_tick();
        if (!pace_is_behind()) return false;
    }
    /* No fence: shutdown does far more than it takes this store to be seen before it unmaps any frames. */
    STORE(walking, true);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    bool is_same = python_position() == place->position;
    STORE(walking, false);
    if (is_same) STORE(heap->parked[at].freed, false);
    return is_same;
}

/* At shutdown the interpreter unmaps the frames of threads that still run; wait for one that is reading its own. */
void parking_await_walk(void) {
    for (int naps = 0; LOAD(walking) && !is_mine && python_is_ending() && naps < MAX_NAPS; naps++)
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000000}, NULL);
}

/* These need the lock. */

void parking_offer(uint16_t index, const struct request *request) {
    struct sample *sample = sample_at(index);
    if ((claimed && !is_mine) || sample->mapping || sample->size < MIN_SIZE || sample->size >= HUGE_BLOCK) return;
    claimed = is_mine = true;
    unsigned at = 0;
    while (at < PARKING_PLACES && heap->parked[at].sample) at++;
    if (at == PARKING_PLACES) {
        struct parked evicted = heap->parked[at = next_place++ % PARKING_PLACES];
        if (evicted.freed) samples_remove(evicted.sample);
        else parking_release(sample_at(evicted.sample));
    }
    places[at] = (struct place){sample->address, sample->size,  sample->weight, python_position(),
                                request->caller, MAX_REUSES, sample->guessed};
    sample->place = (uint8_t)(at + 1);
    STORE(heap->parked[at].freed, false);
    STORE(heap->parked[at].sample, index);
}

void parking_release(struct sample *sample) {
    STORE(heap->parked[sample->place - 1].sample, 0);
    sample->place = 0;
}

bool parking_has_freed(const struct sample *sample) { return sample->place && heap->parked[sample->place - 1].freed; }

/* What the site holds, less its parked blocks. */
uint64_t parking_unparked_bytes(uint16_t site) {
    uint64_t bytes = site_at(site)->live_bytes;
    for (int at = 0; at < PARKING_PLACES; at++)
        if (heap->parked[at].sample && *site_of_sample(heap->parked[at].sample) == site) bytes -= places[at].weight;
    return bytes;
}
