/* Samples the interpreter's small objects, which it cuts from arenas without calling malloc.
 *
 * An object that is sampled is enlarged until the interpreter hands it to malloc. Its end then comes to our free(),
 * so the interpreter's own needs no hook.
 *
 * The hooks are taken off once the arenas have stopped growing, since no object is then piling up, and are put back
 * when they reach a new high. Each time they stay on longer, so that a slow leak soon keeps them on for good.
 */
#include "sampler.h"

#include <link.h>
#include <string.h>

enum { MAX_OBJECT_SIZE = 512, ALIGNMENT = 16 };
enum { DOMAIN_MEM = 1, DOMAIN_OBJ = 2 };
enum { FIRST_IDLE_BYTES = 32 << 20, IDLE_BYTES_GROWTH = 8, ARENA_SLACK = 4 };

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
struct poisson object_poisson;
THREAD_LOCAL bool mapping_arena;
static int64_t arena_count, max_arenas;
static uint64_t max_idle_bytes = FIRST_IDLE_BYTES, bytes_since_growth;
static bool unhooked, check_due;
static struct library image; /* the bounds of the interpreter's file in memory */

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

/* Says whether the interpreter's calls still come to us. A library that is loaded later can take them over. */
static bool calls_are_seen(void) {
    uint64_t countdown = poisson.countdown;
    poisson.countdown = UINT64_MAX;
    void *block = pymalloc.malloc(NULL, MAX_OBJECT_SIZE + 1);
    bool sees_malloc = poisson.countdown != UINT64_MAX;
    poisson.countdown = UINT64_MAX;
    void *arena = arenas.alloc(arenas.context, MAX_PAGE);
    bool sees_mmap = poisson.countdown != UINT64_MAX;
    poisson.countdown = countdown;
    pymalloc.free(NULL, block);
    if (arena) arenas.free(arenas.context, arena, MAX_PAGE);
    return sees_malloc && sees_mmap;
}

/* `countdown` is what malloc's was before the block was made. If that has moved, malloc has seen the block. */
static void *sample(void *block, size_t size, uint64_t countdown) {
    uint64_t weight = sampler_weigh(&object_poisson, size);
    bytes_since_growth += weight;
    if (check_due) {
        check_due = false;
        if (!calls_are_seen()) sampler_note(NOTE_BYPASSED | NOTE_OTHER_MALLOC);
    }
    if (bytes_since_growth > max_idle_bytes && !unhooked) unhooked = replace(&ours, &pymalloc);
    if (!weight || !block || !size || size > MAX_OBJECT_SIZE || poisson.countdown != countdown) return block;
    poisson.countdown = UINT64_MAX;
    void *moved = pymalloc.realloc(NULL, block, MAX_OBJECT_SIZE + 1);
    bool from_malloc = poisson.countdown == UINT64_MAX - (MAX_OBJECT_SIZE + 1);
    check_due |= poisson.countdown == UINT64_MAX;
    poisson.countdown = countdown;
    if (!moved) return block;
    size_t aligned = (size + ALIGNMENT - 1) & -(size_t)ALIGNMENT;
    struct request request = {aligned, weight * aligned / size, interpreter_address, .object = true};
    if (from_malloc) sampler_record(moved, &request);
    return moved;
}

SLOW_PATH void *slow_malloc(void *context, size_t size) {
    uint64_t countdown = poisson.countdown;
    return sample(pymalloc.malloc(context, size), size, countdown);
}

static void *object_malloc(void *context, size_t size) {
    return poisson_due(&object_poisson, size) ? slow_malloc(context, size) : pymalloc.malloc(context, size);
}

SLOW_PATH void *slow_calloc(void *context, size_t count, size_t size) {
    uint64_t countdown = poisson.countdown;
    return sample(pymalloc.calloc(context, count, size), count * size, countdown);
}

static void *object_calloc(void *context, size_t count, size_t size) {
    return poisson_due(&object_poisson, count * size) ? slow_calloc(context, count, size)
                                                      : pymalloc.calloc(context, count, size);
}

SLOW_PATH void *slow_realloc(void *context, void *block, size_t size) {
    uint64_t countdown = poisson.countdown;
    return sample(pymalloc.realloc(context, block, size), size, countdown);
}

static void *object_realloc(void *context, void *block, size_t size) {
    return poisson_due(&object_poisson, size) ? slow_realloc(context, block, size)
                                              : pymalloc.realloc(context, block, size);
}

static void note_growth(void) {
    max_arenas = arena_count;
    bytes_since_growth = 0;
    if (unhooked && replace(&pymalloc, &ours)) {
        unhooked = false;
        max_idle_bytes *= IDLE_BYTES_GROWTH;
    }
}

/* An arena is counted only when the objects in it are not. */
static void *arena_alloc(void *context, size_t size) {
    if (++arena_count > max_arenas) note_growth();
    uint64_t countdown = poisson.countdown;
    /* PYTHONMALLOC and -X dev replace the hooks before their first call. */
    bool muted = object_poisson.countdown && !unhooked;
    if (muted) poisson.countdown = UINT64_MAX;
    mapping_arena = true;
    void *arena = arenas.alloc(context, size);
    mapping_arena = false;
    if (muted) poisson.countdown = countdown;
    return arena;
}

/* The high follows them down, or a leak after an early peak would go unseen. */
static void arena_free(void *context, void *arena, size_t size) {
    if (--arena_count + ARENA_SLACK < max_arenas) max_arenas = arena_count + ARENA_SLACK;
    arenas.free(context, arena, size);
}

/* Has the next object check the interpreter's calls, if that memory is the interpreter's. It needs no GIL: our
 * hooks and the interpreter's functions can stand in for one another, and a countdown of 1 takes no sample early. */
void objects_check_soon(const void *start, size_t size) {
    if ((uintptr_t)start >= image.end || (uintptr_t)start + size <= image.start || LOAD(sampler_state) != ON) return;
    bytes_since_growth = 0;
    if (unhooked && replace(&pymalloc, &ours)) unhooked = false;
    check_due = true;
    uint64_t countdown = object_poisson.countdown;
    if (countdown > 1 && countdown <= HUGE_BLOCK) {
        object_poisson.reserve += countdown - 1;
        object_poisson.countdown = 1;
    }
}

static int find_image(struct dl_phdr_info *file, size_t size, void *unused) {
    (void)size, (void)unused;
    struct library bounds = {.start = UINTPTR_MAX};
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD) continue;
        if (bounds.start == UINTPTR_MAX) bounds.start = file->dlpi_addr + part->p_vaddr;
        bounds.end = file->dlpi_addr + part->p_vaddr + part->p_memsz;
    }
    if (!library_holds(&bounds, interpreter_address)) return 0;
    image = bounds;
    return 1;
}

void objects_hook(void) {
    get_allocator = symbol("PyMem_GetAllocator");
    set_allocator = symbol("PyMem_SetAllocator");
    void (*get_arenas)(struct arena_allocator *) = symbol("PyObject_GetArenaAllocator");
    void (*set_arenas)(struct arena_allocator *) = symbol("PyObject_SetArenaAllocator");
    if (!get_allocator || !set_allocator || !get_arenas || !set_arenas) return;
    get_arenas(&arenas);
    set_arenas(&(struct arena_allocator){arenas.context, arena_alloc, arena_free});

    get_allocator(DOMAIN_OBJ, &pymalloc);
    ours = (struct allocator){NULL, object_malloc, object_calloc, object_realloc, pymalloc.free};
    /* A debug build's allocator has a context, and does not give out the addresses that malloc gave it. */
    if (!pymalloc.context && replace(&pymalloc, &ours)) dl_iterate_phdr(find_image, NULL);
}
