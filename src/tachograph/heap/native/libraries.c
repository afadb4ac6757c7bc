/* Says what is mapped at an address. It reads /proc, because dladdr takes the loader's lock, and that lock's holder
 * may be waiting for one that malloc's caller holds. */
#include "sampler.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct library libraries[512];
static size_t library_count;

void libraries_reset(void) { library_count = 0; }

static uintptr_t read_hex(const char **text) {
    uintptr_t value = 0;
    for (char digit; (digit = *(*text)++) >= '0';) value = value << 4 | (uintptr_t)(digit - (digit > '9' ? 87 : 48));
    return value;
}

/* Sets the mapping's bounds, and gives the rest of its line in /proc/self/maps. */
static const char *find_mapping(const void *address, struct library *bounds) {
    static char text[8192];
    const char *found = NULL;
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC), got;
    if (fd < 0) return NULL;
    for (size_t kept = 0; !found && (got = syscall(SYS_read, fd, text + kept, sizeof text - kept)) > 0;) {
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
    const char *line = find_mapping(address, library);
    if (!line) return &unknown;
    const char *name = strrchr(line, '/');
    library->name = name ? intern_text(name + 1, strlen(name + 1)) : 0;
    library_count++;
    return library;
}

bool is_anonymous_memory(const void *address) {
    const char *line = find_mapping(address, &(struct library){0});
    if (!line || !line[0] || line[1] != 'w') return false;
    const char *path = strchr(line, '/');
    return !path || !strcmp(path, "/dev/zero (deleted)"); /* the kernel's name for a shared one */
}
