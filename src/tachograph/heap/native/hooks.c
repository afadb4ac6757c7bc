/* The functions that the job calls. Unsampled, each is a subtraction or a table look-up and then a jump.
 *
 * Blocks are passed on untouched, so one may be freed by a route that we don't see.
 */
#include "sampler.h"

#include <stdarg.h>
#include <sys/mman.h>

#define CALLER __builtin_return_address(0)

enum { REMAP_KEEPS_SOURCE = 4 /* MREMAP_DONTUNMAP */ };

static inline bool due(size_t size) { return poisson_due(&poisson, size); }

static inline bool maybe_sampled(void *block) {
    return __builtin_expect(bucket_is_used(bucket_number((uintptr_t)block)), false);
}

/* An allocator that zeroes or copies can be killed before it returns, so a huge request is recorded beforehand,
 * under an odd address that no block can have. */
static void *placeholder(struct request *request) { return (char *)request + 1; }

static void begin(struct request *request) {
    request->weight = sampler_weigh(&poisson, request->size);
    if (request->weight && request->size >= HUGE_BLOCK) sampler_record(placeholder(request), request);
}

static void *finish(struct request *request, void *block) {
    if (!request->weight) return block;
    if (request->size >= HUGE_BLOCK) sampler_free(placeholder(request));
    if (block && block != MAP_FAILED) sampler_record(block, request);
    return block;
}

#define SAMPLED(call, ...) ({ struct request request = {__VA_ARGS__}; begin(&request); finish(&request, call); })

SLOW_PATH void *slow_malloc(size_t size, void *caller) {
    return SAMPLED(next.malloc(size), .size = size, .caller = caller);
}

EXPORT void *malloc(size_t size) { return due(size) ? slow_malloc(size, CALLER) : next.malloc(size); }

SLOW_PATH void slow_free(void *block) {
    sampler_free(block);
    next.free(block);
}

EXPORT void free(void *block) {
    if (maybe_sampled(block)) return slow_free(block);
    next.free(block);
}

SLOW_PATH void *slow_calloc(size_t count, size_t size, void *caller) {
    return SAMPLED(next.calloc(count, size), .size = count * size, .caller = caller);
}

EXPORT void *calloc(size_t count, size_t size) {
    return due(count * size) ? slow_calloc(count, size, CALLER) : next.calloc(count, size);
}

SLOW_PATH void *slow_realloc(void *block, size_t size, void *caller) {
    /* Forget first: once the block has moved, another thread may be given its address. */
    struct held held = sampler_forget(block);
    void *moved = due(size) ? SAMPLED(next.realloc(block, size), .size = size, .caller = caller)
                            : next.realloc(block, size);
    if (!moved && size && held.site) sampler_restore(&held);
    return moved;
}

EXPORT void *realloc(void *block, size_t size) {
    if (maybe_sampled(block) || size > poisson.countdown) return slow_realloc(block, size, CALLER);
    poisson.countdown -= size;
    return next.realloc(block, size);
}

SLOW_PATH void *slow_aligned(size_t alignment, size_t size, void *(*allocate)(size_t, size_t), void *caller) {
    return SAMPLED(allocate(alignment, size), .size = size, .caller = caller);
}

EXPORT void *memalign(size_t alignment, size_t size) {
    return due(size) ? slow_aligned(alignment, size, next.memalign, CALLER) : next.memalign(alignment, size);
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    return due(size) ? slow_aligned(alignment, size, next.aligned_alloc, CALLER)
                     : next.aligned_alloc(alignment, size);
}

EXPORT void *valloc(size_t size) {
    return due(size) ? SAMPLED(next.valloc(size), .size = size, .caller = CALLER) : next.valloc(size);
}

SLOW_PATH int slow_posix_memalign(void **block, size_t alignment, size_t size, void *caller) {
    int error;
    SAMPLED((error = next.posix_memalign(block, alignment, size)) ? NULL : *block, .size = size, .caller = caller);
    return error;
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t size) {
    return due(size) ? slow_posix_memalign(block, alignment, size, CALLER)
                     : next.posix_memalign(block, alignment, size);
}

static void *map(void *address, size_t size, int protection, int flags, int fd, off_t offset, void *caller) {
    /* Reserved address space and stacks are not heap. */
    bool counts = flags & MAP_ANONYMOUS && protection & PROT_WRITE && !(flags & (MAP_STACK | MAP_GROWSDOWN));
    struct request request = {.size = size, .caller = caller, .mapping = true};
    if (counts && due(size)) begin(&request);
    void *mapped = next.mmap(address, size, protection, flags, fd, offset);
    if (flags & MAP_FIXED && mapped != MAP_FAILED) sampler_unmap(mapped, size);
    return finish(&request, mapped);
}

EXPORT void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
    return map(address, size, protection, flags, fd, offset, CALLER);
}

EXPORT void *mmap64(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
    return map(address, size, protection, flags, fd, offset, CALLER);
}

EXPORT int munmap(void *address, size_t size) {
    sampler_unmap(address, size);
    return next.munmap(address, size);
}

EXPORT void *mremap(void *address, size_t old_size, size_t size, int flags, ...) {
    void *target = NULL;
    if (flags & (MREMAP_FIXED | REMAP_KEEPS_SOURCE)) {
        va_list rest;
        va_start(rest, flags);
        target = va_arg(rest, void *);
        va_end(rest);
    }
    bool tracked = sampler_tracks_mapping(address, old_size);
    struct held held = {0};
    if (tracked) {
        held = sampler_forget(address);
        if (held.sample.size > old_size) sampler_restore(&held); /* only its head is moving */
        sampler_unmap(address, old_size);
    }
    void *moved = next.mremap(address, old_size, size, flags, target);
    if (moved == MAP_FAILED) {
        if (held.site) sampler_restore(&held);
        return moved;
    }
    if (flags & MREMAP_FIXED) sampler_unmap(moved, size);
    /* A large mapping that counted would have been sampled; a small one may have been missed by chance. */
    if ((tracked || old_size < LARGE_BLOCK) && due(size)) {
        struct request request = {size, sampler_weigh(&poisson, size), CALLER, .mapping = true,
                                  .maybe_file = !tracked};
        if (request.weight) sampler_record(moved, &request);
    }
    return moved;
}

/* Whoever rewrites the interpreter's table of imports, to put its own malloc there, calls this first. */
EXPORT int mprotect(void *address, size_t size, int protection) {
    if (protection & PROT_WRITE) objects_check_soon(address, size);
    return next.mprotect(address, size, protection);
}

/* AddressSanitizer's shared runtime aborts when another library is loaded ahead of it, unless told otherwise. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
