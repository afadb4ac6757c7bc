/* Finds the function that one of our hooks stands in front of, in a library that the job has loaded. */
#include "sampler.h"

#include <errno.h>
#include <link.h>

struct search {
    int skip;
    const char *file;
};

static int next_file(struct dl_phdr_info *file, size_t size, void *found) {
    (void)size;
    struct search *search = found;
    search->file = file->dlpi_name;
    return !search->skip--;
}

static void *defined_for(const char *file, const char *name, const void *ours) {
    void *handle = file && *file ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = handle ? symbol_in(handle, name) : NULL;
    if (found && found != ours) return found; /* the handle stays open, so the library stays loaded */
    if (handle) dlclose(handle);
    return NULL;
}

/* RTLD_NEXT does not reach a library that Python loaded. The caller's own libraries are asked first. */
void *find_original(void **known, const char *name, const void *ours, const void *caller) {
    void *found = NULL;
    int saved_errno = errno;
    Dl_info own;
    if (dladdr(caller, &own)) found = defined_for(own.dli_fname, name, ours);
    struct search search;
    for (int index = 0; !found && (search.skip = index, dl_iterate_phdr(next_file, &search)); index++)
        found = defined_for(search.file, name, ours);
    dlerror();
    errno = saved_errno;
    STORE(*known, found);
    return found;
}
