/* Counts the collectives of torch.distributed, each of which constructs a c10d::Work, whatever the backend.
 *
 * A mangled name fixes a function's arguments, so a PyTorch whose constructors differ never calls ours.
 */
#include "sampler.h"

#include <string.h>

#define WORK(variant) "_ZN4c10d4Work" variant "EiNS_6OpTypeEPKcRKSt8optionalISt6vectorIN2at6TensorESaIS7_EEE"
#define BACKEND "_ZN4c10d7BackendC2Eii"

enum { OP_SEND = 12, OP_RECEIVE_ANY = 14, OP_BARRIER = 15, OP_COALESCED = 17 }; /* of c10d::OpType */

bool collectives_are_counted;
static uint64_t prints[CALL_SITES];

/* It holds the lock, unless it gives NULL. */
static struct calls *enter(void) {
    if (!collectives_are_counted || !lock_enter()) return NULL;
    if (sampler_have_file(0) && !heap->calls_at) {
        uint32_t offset = file_append(sizeof(struct calls), false);
        if (offset) {
            *(struct calls *)file_at(offset) = (struct calls){.rank = -1, .sites_used = OPERATIONS};
            STORE(heap->calls_at, offset);
            folder_count_rank();
        }
    }
    if (heap && heap->calls_at) return file_at(heap->calls_at);
    lock_leave();
    return NULL;
}

/* The first sites are one for each operation, with no stack. They also take what finds no room. */
static uint32_t site_of(struct calls *calls, uint8_t operation) {
    static struct site_key key;
    const void *top_frame = python_top_frame();
    if (!top_frame) return operation;
    uint64_t print = python_walk((struct walk){operation + 1u, top_frame}, MAX_WALK).print;
    for (uint32_t site = OPERATIONS; site < calls->sites_used; site++)
        if (prints[site] == print) return site;
    if (calls->sites_used == CALL_SITES) return operation;
    lock_block_signals();
    uint32_t site = calls->sites_used, offset = python_stack(top_frame, &key) ? file_append(sizeof key, true) : 0;
    if (!offset) return operation;
    key.kind = operation;
    *(struct site_key *)file_at(offset) = key;
    prints[site] = print;
    calls->sites[site] = offset;
    STORE(calls->sites_used, site + 1);
    return site;
}

static void count(int rank, uint8_t operation, const char *title) {
    /* Gloo gives neither a rank nor a title. NCCL gives both, but no title to the copy that its watchdog keeps. */
    if (operation >= OPERATIONS || (rank >= 0 && !title)) return;
    if (title && strstr(title, "barrier")) operation = OP_BARRIER; /* NCCL's is an all-reduce */
    struct calls *calls = enter();
    if (!calls) return;
    uint32_t site = site_of(calls, operation);
    bool is_point_to_point = (operation >= OP_SEND && operation <= OP_RECEIVE_ANY) || operation == OP_COALESCED;
    calls->begun += !is_point_to_point;
    calls->counts[site]++;
    calls->latest[calls->made % LATEST_CALLS] = (struct call){boot_time(), calls->begun << 16 | site};
    STORE(calls->made, calls->made + 1);
    lock_leave();
}

#define HOOK_WORK(function, variant) \
    EXPORT void function(void *, int, uint8_t, const char *, const void *) __asm__(WORK(variant)); \
    void function(void *self, int rank, uint8_t operation, const char *title, const void *tensors) { \
        __typeof__(&function) construct = ORIGINAL(function, WORK(variant)); \
        count(rank, operation, title); \
        if (construct) construct(self, rank, operation, title, tensors); \
    }
HOOK_WORK(construct_work, "C1")
HOOK_WORK(construct_base_work, "C2")

/* A process's first group is the default one, so its rank there is its global rank. */
EXPORT void construct_backend(void *, int, int) __asm__(BACKEND);
void construct_backend(void *self, int rank, int size) {
    __typeof__(&construct_backend) construct = ORIGINAL(construct_backend, BACKEND);
    struct calls *calls = enter();
    if (calls) {
        if (calls->rank < 0) calls->world_size = size, calls->rank = rank;
        if (calls->world_size != size) calls->has_subgroups = true;
        lock_leave();
    }
    if (construct) construct(self, rank, size);
}
