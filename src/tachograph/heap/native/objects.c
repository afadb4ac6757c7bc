/* Samples the interpreter's small objects, which it cuts from arenas without calling malloc.
 *
 * An object that is sampled is enlarged until the interpreter hands it to malloc. Its end then comes to our free(),
 * so the interpreter's own needs no hook.
 *
 * The hooks are taken off once the arenas have stopped growing, since no object is then piling up, and are put back
 * when they reach a new high. Each time they stay on longer, so that a slow leak soon keeps them on for good.
 */
#include "sampler.h"

#include <dlfcn.h>
#include <string.h>

enum { LARGEST_OBJECT = 512, ALIGNMENT = 16 };
enum { DOMAIN_MEM = 1, DOMAIN_OBJ = 2 };
enum { FIRST_PATIENCE = 32 << 20, PATIENCE_GROWTH = 8, ARENA_SLACK = 4 };

/* PyMemAllocatorEx and PyObjectArenaAllocator. */
static struct allocator {
    void *context;
    void *(*malloc)(void *, size_t);
    void *(*calloc)(void *, size_t, size_t);
    void *(*realloc)(void *, void *, size_t);
    void (*free)(void *, void *);
} pymalloc, ours;
static void (*get_allocator)(int, struct allocator *), (*set_allocator)(int, struct allocator *);
static struct arena_allocator {
    void *context;
    void *(*alloc)(void *, size_t);
    void (*free)(void *, void *, size_t);
} arenas;

/* Guarded by the GIL. Interpreters with one each may race, which only moves a sample. */
struct dice object_dice;
THREAD_LOCAL bool mapping_arena;
static int64_t arena_count, most_arenas;
static uint64_t patience = FIRST_PATIENCE, bytes_since_growth;
static bool resting;

/* Not while someone else's hooks, such as tracemalloc's, are on top. */
static bool replace(struct allocator *expected, struct allocator *wanted) {
    struct allocator buffers, objects;
    get_allocator(DOMAIN_MEM, &buffers);
    get_allocator(DOMAIN_OBJ, &objects);
    if (memcmp(&buffers, expected, sizeof buffers) || memcmp(&objects, expected, sizeof objects)) return false;
    set_allocator(DOMAIN_MEM, wanted);
    set_allocator(DOMAIN_OBJ, wanted);
    return true;
}

/* `countdown` is what malloc's was before the block was made. If that has moved, malloc has seen the block. */
static void *sample(void *block, size_t size, uint64_t countdown) {
    uint64_t weight = sampler_weigh(&object_dice, size);
    bytes_since_growth += weight;
    if (bytes_since_growth > patience && !resting) resting = replace(&ours, &pymalloc);
    if (!weight || !block || !size || size > LARGEST_OBJECT || dice.countdown != countdown) return block;
    dice.countdown = UINT64_MAX;
    void *moved = pymalloc.realloc(NULL, block, LARGEST_OBJECT + 1);
    bool from_malloc = dice.countdown == UINT64_MAX - (LARGEST_OBJECT + 1);
    dice.countdown = countdown;
    if (!moved) return block;
    size_t aligned = (size + ALIGNMENT - 1) & -(size_t)ALIGNMENT;
    struct request request = {aligned, weight * aligned / size, interpreter_address, .object = true};
    if (from_malloc) sampler_record(moved, &request);
    return moved;
}

SLOW_PATH void *slow_malloc(void *context, size_t size) {
    uint64_t countdown = dice.countdown;
    return sample(pymalloc.malloc(context, size), size, countdown);
}

static void *object_malloc(void *context, size_t size) {
    return dice_due(&object_dice, size) ? slow_malloc(context, size) : pymalloc.malloc(context, size);
}

SLOW_PATH void *slow_calloc(void *context, size_t count, size_t size) {
    uint64_t countdown = dice.countdown;
    return sample(pymalloc.calloc(context, count, size), count * size, countdown);
}

static void *object_calloc(void *context, size_t count, size_t size) {
    return dice_due(&object_dice, count * size) ? slow_calloc(context, count, size)
                                                : pymalloc.calloc(context, count, size);
}

SLOW_PATH void *slow_realloc(void *context, void *block, size_t size) {
    uint64_t countdown = dice.countdown;
    return sample(pymalloc.realloc(context, block, size), size, countdown);
}

static void *object_realloc(void *context, void *block, size_t size) {
    return dice_due(&object_dice, size) ? slow_realloc(context, block, size) : pymalloc.realloc(context, block, size);
}

static void note_growth(void) {
    most_arenas = arena_count;
    bytes_since_growth = 0;
    if (resting && replace(&pymalloc, &ours)) {
        resting = false;
        patience *= PATIENCE_GROWTH;
    }
}

/* An arena is counted only when the objects in it are not. */
static void *arena_alloc(void *context, size_t size) {
    if (++arena_count > most_arenas) note_growth();
    uint64_t countdown = dice.countdown;
    /* PYTHONMALLOC and -X dev replace the hooks before their first call. */
    bool muted = object_dice.countdown && !resting;
    if (muted) dice.countdown = UINT64_MAX;
    mapping_arena = true;
    void *arena = arenas.alloc(context, size);
    mapping_arena = false;
    if (muted) dice.countdown = countdown;
    return arena;
}

/* The high follows them down, or a leak after an early peak would go unseen. */
static void arena_free(void *context, void *arena, size_t size) {
    if (--arena_count + ARENA_SLACK < most_arenas) most_arenas = arena_count + ARENA_SLACK;
    arenas.free(context, arena, size);
}

void objects_hook(void) {
    get_allocator = dlsym(RTLD_DEFAULT, "PyMem_GetAllocator");
    set_allocator = dlsym(RTLD_DEFAULT, "PyMem_SetAllocator");
    void (*get_arenas)(struct arena_allocator *) = dlsym(RTLD_DEFAULT, "PyObject_GetArenaAllocator");
    void (*set_arenas)(struct arena_allocator *) = dlsym(RTLD_DEFAULT, "PyObject_SetArenaAllocator");
    if (!get_allocator || !set_allocator || !get_arenas || !set_arenas) return;
    get_arenas(&arenas);
    set_arenas(&(struct arena_allocator){arenas.context, arena_alloc, arena_free});

    get_allocator(DOMAIN_OBJ, &pymalloc);
    ours = (struct allocator){NULL, object_malloc, object_calloc, object_realloc, pymalloc.free};
    /* A debug build's allocator has a context, and does not give out the addresses that malloc gave it. */
    if (!pymalloc.context) replace(&pymalloc, &ours);
}
