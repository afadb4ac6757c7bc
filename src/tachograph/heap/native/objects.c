/* Samples the interpreter's small objects, which it cuts from arenas without calling malloc.
 *
 * An object that is sampled is enlarged until the interpreter hands it to malloc. Its end then comes to our free(),
 * so the interpreter's own needs no hook.
 */
#include "sampler.h"

#include <dlfcn.h>
#include <string.h>

enum { LARGEST_OBJECT = 512, ALIGNMENT = 16 };
enum { DOMAIN_MEM = 1, DOMAIN_OBJ = 2 };

/* PyMemAllocatorEx and PyObjectArenaAllocator. */
static struct allocator {
    void *context;
    void *(*malloc)(void *, size_t);
    void *(*calloc)(void *, size_t, size_t);
    void *(*realloc)(void *, void *, size_t);
    void (*free)(void *, void *);
} pymalloc;
static struct arena_allocator {
    void *context;
    void *(*alloc)(void *, size_t);
    void (*free)(void *, void *, size_t);
} arenas;

/* Guarded by the GIL. Interpreters with one each may race, which only moves a sample. */
struct dice object_dice;
THREAD_LOCAL bool mapping_arena;

/* `countdown` is what malloc's was before the block was made. If that has moved, malloc has seen the block. */
static void *sample(void *block, size_t size, uint64_t countdown) {
    uint64_t weight = sampler_weigh(&object_dice, size);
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

/* An arena is counted only when the objects in it are not. */
static void *arena_alloc(void *context, size_t size) {
    uint64_t countdown = dice.countdown;
    bool muted = object_dice.countdown; /* PYTHONMALLOC and -X dev replace the hooks before their first call */
    if (muted) dice.countdown = UINT64_MAX;
    mapping_arena = true;
    void *arena = arenas.alloc(context, size);
    mapping_arena = false;
    if (muted) dice.countdown = countdown;
    return arena;
}

void objects_hook(void) {
    void (*get)(int, struct allocator *) = dlsym(RTLD_DEFAULT, "PyMem_GetAllocator");
    void (*set)(int, struct allocator *) = dlsym(RTLD_DEFAULT, "PyMem_SetAllocator");
    void (*get_arenas)(struct arena_allocator *) = dlsym(RTLD_DEFAULT, "PyObject_GetArenaAllocator");
    void (*set_arenas)(struct arena_allocator *) = dlsym(RTLD_DEFAULT, "PyObject_SetArenaAllocator");
    if (!get || !set || !get_arenas || !set_arenas) return;
    get_arenas(&arenas);
    set_arenas(&(struct arena_allocator){arenas.context, arena_alloc, arenas.free});

    struct allocator buffers;
    get(DOMAIN_MEM, &buffers);
    get(DOMAIN_OBJ, &pymalloc);
    /* A debug build's allocator has a context, and does not give out the addresses that malloc gave it. */
    if (pymalloc.context || memcmp(&buffers, &pymalloc, sizeof buffers)) return;
    struct allocator ours = {NULL, object_malloc, object_calloc, object_realloc, pymalloc.free};
    set(DOMAIN_MEM, &ours);
    set(DOMAIN_OBJ, &ours);
}
