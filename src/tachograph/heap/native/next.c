/* Finds the allocator behind us: the C library's, or one that is preloaded too.
 *
 * The loader and other libraries allocate before our constructor runs, so each entry starts as a stub.
 */
#include "sampler.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool resolving;

/* dlsym itself may allocate. It gets this memory, which is never reused and so stays zeroed. */
static _Alignas(16) char early[16 << 10];
static size_t early_used;
static void (*real_free)(void *);
static void *(*real_realloc)(void *, size_t);

static bool is_early(void *block) { return (uintptr_t)block - (uintptr_t)early < sizeof early; }

static void *first_malloc(size_t size) {
    if (!resolving) return next_resolve(), next.malloc(size);
    if (size >= sizeof early - early_used) return NULL;
    void *block = early + early_used;
    early_used += (size + 16) & ~(size_t)15;
    return block;
}

static void *first_calloc(size_t count, size_t size) {
    if (!resolving) return next_resolve(), next.calloc(count, size);
    return __builtin_mul_overflow(count, size, &size) ? NULL : first_malloc(size);
}

static void careful_free(void *block) {
    if (!block || is_early(block)) return;
    next_resolve();
    if (real_free) real_free(block);
}

static void *careful_realloc(void *block, size_t size) {
    if (!block) return next.malloc(size);
    if (!is_early(block)) return next_resolve(), real_realloc ? real_realloc(block, size) : NULL;
    size_t available = (size_t)(early + early_used - (char *)block);
    void *moved = next.malloc(size);
    return moved ? memmove(moved, block, size < available ? size : available) : NULL;
}

static void *first_memalign(size_t alignment, size_t size) {
    return resolving ? NULL : (next_resolve(), next.memalign(alignment, size));
}

static void *first_aligned_alloc(size_t alignment, size_t size) {
    return resolving ? NULL : (next_resolve(), next.aligned_alloc(alignment, size));
}

static void *first_valloc(size_t size) { return resolving ? NULL : (next_resolve(), next.valloc(size)); }

static int first_posix_memalign(void **block, size_t alignment, size_t size) {
    return resolving ? ENOMEM : (next_resolve(), next.posix_memalign(block, alignment, size));
}

/* These never resolve: their caller may be an allocator that holds the lock which dlsym's malloc would need. */
static void *first_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
    return (void *)syscall(SYS_mmap, address, size, (long)protection, (long)flags, (long)fd, offset);
}

static int first_munmap(void *address, size_t size) { return (int)syscall(SYS_munmap, address, size); }

static void *first_mremap(void *address, size_t old_size, size_t size, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void *target = va_arg(rest, void *);
    va_end(rest);
    return (void *)syscall(SYS_mremap, address, old_size, size, (long)flags, target);
}

static int first_mprotect(void *address, size_t size, int protection) {
    return (int)syscall(SYS_mprotect, address, size, (long)protection);
}

struct next next = {
    first_malloc, careful_free,         first_calloc, careful_realloc, first_memalign, first_aligned_alloc,
    first_valloc, first_posix_memalign, first_mmap,   first_munmap,    first_mremap,    first_mprotect,
    NULL,         NULL,                 NULL,
};

/* The loader's own dlsym. Libraries that share out GPUs put theirs in front of it, and that one looks for the next
 * symbol from its place and not ours, or refuses an address that it has given once, to us or later to the job. */
static void *(*loader_dlsym)(void *, const char *);

static void find_loader_dlsym(void) {
#ifdef __x86_64__
    const char *version = "GLIBC_2.2.5";
#else
    const char *version = "GLIBC_2.17";
#endif
    loader_dlsym = dlvsym ? dlvsym(RTLD_DEFAULT, "dlsym", version) : NULL;
    if (!loader_dlsym) loader_dlsym = dlsym;
}

void *symbol_in(void *library, const char *name) {
    void *volatile found = loader_dlsym(library, name); /* not a tail call: dlsym looks at its caller */
    return found;
}

void *symbol(const char *name) { return symbol_in(RTLD_DEFAULT, name); }

/* First runs while there is one thread, since starting another allocates. */
void next_resolve(void) {
    if (resolving || real_free) return;
    int saved_errno = errno;
    resolving = true;
    find_loader_dlsym();
    struct next found;
#define FIND(name) found.name = loader_dlsym(RTLD_NEXT, #name)
    FIND(malloc), FIND(free), FIND(calloc), FIND(realloc);
    FIND(memalign), FIND(aligned_alloc), FIND(valloc), FIND(posix_memalign);
    FIND(mmap), FIND(munmap), FIND(mremap), FIND(mprotect);
    FIND(sigaction), FIND(signal), FIND(__sysv_signal);
    real_free = found.free;
    real_realloc = found.realloc;
    if (early_used) {
        found.free = careful_free;
        found.realloc = careful_realloc;
    }
    next = found;
    resolving = false;
    errno = saved_errno;
}
