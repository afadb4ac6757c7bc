/* Makes this process's heap file, FOLDER/PID-START.heap.
 *
 * The mapping keeps an flock on it alive until the process dies or execs, so no descriptor stays open in the job.
 * On overlayfs it does not, since what gets mapped is the file beneath, so readers also look for the mapping itself.
 * System calls are made directly: the C library's wrappers can be cancelled, or hooked by code that allocates.
 */
#include "sampler.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    SPARE_DISK = 64 << 20, /* the last of a disk is left to the job */
    MAX_DEAD = 32,         /* files of dead processes that may wait for a reader */
    MAX_NAME = 64,
};

struct heap_file *heap;
static char path[MAX_TEXT];
static char *name; /* in path, after the folder */

uint64_t boot_time(void) {
    struct timespec now = {0};
    syscall(SYS_clock_gettime, CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

bool file_configure(void) {
    const char *folder = secure_getenv("TACHO_HEAP_DIR");
    if (!folder || *folder != '/' || strlen(folder) > sizeof path - MAX_NAME - 2) return false;
    name = stpcpy(stpcpy(path, folder), "/");
    return true;
}

static char *copy_digits(char *out, const char *text) {
    for (int count = 0; count < 20 && *text >= '0' && *text <= '9'; count++) *out++ = *text++;
    return out;
}

/* Sets `name` to PID-START.heap, with the pid and start time that a reader finds in /proc. Gives an errno. */
static int name_own_file(void) {
    static char stat[1024];
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return errno;
    long length = syscall(SYS_read, fd, stat, sizeof stat - 1);
    syscall(SYS_close, fd);
    stat[length > 0 ? length : 0] = 0;
    const char *field = strrchr(stat, ')');
    for (int number = 2; field && number < 22; number++) field = strchr(field + 1, ' ');
    if (!field) return EIO;
    strcpy(copy_digits(stpcpy(copy_digits(name, stat), "-"), field + 1), ".heap");
    return 0;
}

static long open_file(long folder, const char *file, int flags) {
    return syscall(SYS_openat, folder, file, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
}

/* After an exec, the file of the program that this one replaced describes memory that is gone. */
void file_remove_predecessor(void) {
    if (!name_own_file() && !syscall(SYS_faccessat, AT_FDCWD, path, F_OK)) syscall(SYS_unlinkat, AT_FDCWD, path, 0);
}

/* Gives the bytes that the file's process held when it died, or -1 if it is alive. */
static int64_t held_by_dead(long folder, const char *file) {
    if (atoi(file) <= 0) return -1;
    long fd = open_file(folder, file, O_RDONLY);
    if (fd < 0) return -1;
    uint64_t bytes = 0;
    /* An unlocked file may also be a note, be about to be locked, or be on overlayfs. */
    bool dead = !syscall(SYS_flock, fd, LOCK_SH | LOCK_NB) && syscall(SYS_kill, atoi(file), 0) && errno == ESRCH;
    if (dead) syscall(SYS_pread64, fd, &bytes, sizeof bytes, offsetof(struct header, live_bytes));
    syscall(SYS_close, fd);
    return dead ? (int64_t)(bytes & INT64_MAX) : -1;
}

/* Bounds the files that nobody has read. The largest heaps stay, since an OOM victim is among them. */
static void sweep_dead(void) {
    static struct dead {
        int64_t bytes;
        char name[MAX_NAME];
    } kept[MAX_DEAD + 1];
    static _Alignas(8) char entries[4096];
    size_t count = 0;
    *name = 0;
    long folder = open_file(AT_FDCWD, path, O_RDONLY | O_DIRECTORY), length;
    if (folder < 0) return;
    while ((length = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0) {
        for (char *at = entries; at < entries + length; at += *(uint16_t *)(at + offsetof(struct dirent64, d_reclen))) {
            const char *file = at + offsetof(struct dirent64, d_name);
            if (strlen(file) >= MAX_NAME || (kept[count].bytes = held_by_dead(folder, file)) < 0) continue;
            strcpy(kept[count].name, file);
            if (++count <= MAX_DEAD) continue;
            struct dead *least = kept;
            for (struct dead *other = kept; other < kept + count; other++)
                if (other->bytes < least->bytes) least = other;
            syscall(SYS_unlinkat, folder, least->name, 0);
            *least = kept[--count];
        }
    }
    syscall(SYS_close, folder);
}

/* Every block is allocated first, because a store to a hole on a full disk is a SIGBUS. */
static int allocate_and_map(long fd) {
    struct rlimit limit;
    struct statfs disk;
    /* A reader may hold the lock for an instant. One that was stopped there must not stop the job. */
    for (int tries = 0; syscall(SYS_flock, fd, LOCK_EX | LOCK_NB); tries++) {
        if (errno != EWOULDBLOCK || tries == 100) return errno;
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    /* Going past this limit would raise SIGXFSZ. */
    if (!syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) && limit.rlim_cur < sizeof *heap) return EFBIG;
    if (!syscall(SYS_fstatfs, fd, &disk) && disk.f_blocks && disk.f_bavail * (uint64_t)disk.f_bsize < SPARE_DISK)
        return ENOSPC;
    if (syscall(SYS_fallocate, fd, 0, 0L, sizeof *heap)) return errno;
    long mapped = syscall(SYS_mmap, NULL, sizeof *heap, (long)(PROT_READ | PROT_WRITE), (long)MAP_SHARED, fd, 0L);
    if (mapped == -1) return errno;
    syscall(SYS_madvise, mapped, sizeof *heap, MADV_RANDOM); /* or read-ahead fills the job's page cache with zeros */
    ((struct header *)mapped)->mapped_at = (uint64_t)mapped;
    STORE(heap, (struct heap_file *)mapped);
    return 0;
}

/* The reason goes in the name of an empty file, PID-START.ERRNO.off, which needs no room on the disk. */
static void leave_note(int error) {
    syscall(SYS_unlinkat, AT_FDCWD, path, 0);
    char digits[] = {(char)('0' + error / 100), (char)('0' + error / 10 % 10), (char)('0' + error % 10), 0};
    strcpy(stpcpy(strrchr(name, '.') + 1, digits), ".off");
    long fd = open_file(AT_FDCWD, path, O_WRONLY | O_CREAT);
    if (fd >= 0) syscall(SYS_close, fd);
}

/* Sets `heap`, or gives an errno. */
int file_create(void) {
    sweep_dead();
    int error = name_own_file();
    if (error) return error;
    long fd = open_file(AT_FDCWD, path, O_RDWR | O_CREAT | O_EXCL);
    if (fd < 0) return errno;
    error = allocate_and_map(fd);
    syscall(SYS_close, fd);
    if (error) leave_note(error);
    return error;
}

void file_unmap(void) {
    if (heap) syscall(SYS_munmap, heap, sizeof *heap);
    heap = NULL;
}
