/* Says what is mapped at an address. It reads /proc, because dladdr takes the loader's lock, and that lock's holder
 * may be waiting for one that malloc's caller holds. */
#include "sampler.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct library libraries[512];
static char names[32 << 10]; /* not in the heap file, so that a forked child need not look them up again */
static size_t library_count, names_used;

static uintptr_t read_hex(const char **text) {
    uintptr_t value = 0;
    for (char digit; (digit = *(*text)++) >= '0';) value = value << 4 | (uintptr_t)(digit - (digit > '9' ? 87 : 48));
    return value;
}

/* Sets the mapping's bounds, and gives the rest of its line in /proc/self/maps. */
const char *find_mapping(const void *address, struct library *bounds, char text[MAPS_BUFFER]) {
    const char *found = NULL;
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC), got;
    if (fd < 0) return NULL;
    for (size_t kept = 0; !found && (got = syscall(SYS_read, fd, text + kept, MAPS_BUFFER - kept)) > 0;) {
        char *line = text, *end = text + kept + got;
        for (char *newline; !found && (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
            *newline = 0;
            const char *rest = line;
            bounds->start = read_hex(&rest);
            bounds->end = read_hex(&rest);
            if (library_holds(bounds, address)) found = rest;
        }
        if (!found) memmove(text, line, kept = (size_t)(end - line));
    }
    syscall(SYS_close, fd);
    return found;
}

static const char *mapping_of(const void *address, struct library *bounds) {
    static char text[MAPS_BUFFER];
    lock_block_signals();
    return find_mapping(address, bounds, text);
}

/* For the child of a fork that may have caught another thread in here. */
void libraries_reset(void) { library_count = names_used = 0; }

const struct library *library_of(const void *address) {
    static const struct library unknown;
    for (size_t at = 0; at < library_count; at++) {
        if (!library_holds(&libraries[at], address)) continue;
        /* Busy callers move to the front. */
        struct library hit = libraries[at];
        libraries[at] = libraries[at / 2];
        libraries[at / 2] = hit;
        return &libraries[at / 2];
    }
    if (library_count == LENGTH(libraries)) return &unknown;
    struct library *library = &libraries[library_count];
    const char *line = mapping_of(address, library);
    if (!line) return &unknown;
    const char *name = strrchr(line, '/');
    size_t size = name ? strlen(++name) + 1 : 0;
    library->name = size && size <= sizeof names - names_used ? memcpy(names + names_used, name, size) : NULL;
    if (library->name) names_used += size;
    library_count++;
    return library;
}

bool is_anonymous_memory(const void *address) {
    const char *line = mapping_of(address, &(struct library){0});
    if (!line || !line[0] || line[1] != 'w') return false;
    const char *path = strchr(line, '/');
    return !path || !strcmp(path, "/dev/zero (deleted)"); /* the kernel's name for a shared one */
}
