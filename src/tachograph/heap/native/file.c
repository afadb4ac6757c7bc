/* Makes and grows this process's heap file, PID-START.heap.
 *
 * The mapping keeps an flock on it alive until the process dies or execs, so no descriptor stays open in the job.
 * On overlayfs it does not, since what gets mapped is the file beneath, so readers also look for the mapping itself.
 * System calls are made directly: the C library's wrappers can be cancelled, or hooked by code that allocates.
 *
 * The mapping has the file's greatest length from the start. Only the part that the file has blocks for is ever
 * touched, and it has no holes, because a store to a hole on a full disk is a SIGBUS.
 */
#include "sampler.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    SPARE_DISK = 64 << 20, /* the last of a disk is left to the job */
    SPARE_INODES = 1024,
    HELD_PER_BYTE = 128, /* a process that holds this many times its file's size may use the budget's second half */
    HELD_PER_HEADROOM_BYTE = 1024,
    MAX_HEADROOM = 128 << 10,
    RETRY_AFTER = 100000000, /* nanoseconds, once the disk has refused */
};

struct header *heap;
uint64_t file_justified_by;
enum note file_shortage;
static struct {
    char name[MAX_NAME], note[MAX_NAME];
    uint64_t inode, size, used, retry_at;
    int last_error;
    bool was_refused;
} own;

static char *copy_digits(char *out, const char *text) {
    for (int count = 0; count < 20 && *text >= '0' && *text <= '9'; count++) *out++ = *text++;
    return out;
}

static char stat_text[1024];

const char *start_time_in(const char *stat_path) {
    long fd = syscall(SYS_openat, AT_FDCWD, stat_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return NULL;
    long length = syscall(SYS_read, fd, stat_text, sizeof stat_text - 1);
    syscall(SYS_close, fd);
    stat_text[length > 0 ? length : 0] = 0;
    const char *field = strrchr(stat_text, ')');
    for (int number = 2; field && number < 22; number++) field = strchr(field + 1, ' ');
    if (!field) errno = EIO;
    return field ? field + 1 : NULL;
}

/* PID-START.heap, with the pid and start time that a reader finds in /proc. Gives an errno. */
static int name_own_file(void) {
    const char *start = start_time_in("/proc/self/stat");
    if (!start) return errno;
    strcpy(copy_digits(stpcpy(copy_digits(own.name, stat_text), "-"), start), ".heap");
    return 0;
}

static void remove_file(const char *name) { syscall(SYS_unlinkat, AT_FDCWD, folder_path(name), 0); }

/* After an exec, the file of the program that this one replaced describes memory that is gone. */
void file_remove_predecessor(void) {
    if (!name_own_file() && !syscall(SYS_faccessat, AT_FDCWD, folder_path(own.name), F_OK)) remove_file(own.name);
}

static uint64_t whole_pages(uint64_t bytes) { return (bytes + (uint64_t)getpagesize() - 1) & -(uint64_t)getpagesize(); }

static int check_room(uint64_t size) {
    static struct statfs disk;
    struct rlimit limit;
    /* Going past this limit would raise SIGXFSZ. */
    if (!syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) && limit.rlim_cur < size) return EFBIG;
    if (syscall(SYS_statfs, folder_path(""), &disk)) return errno;
    bool has_few_blocks = disk.f_blocks && disk.f_bavail * (uint64_t)disk.f_bsize < SPARE_DISK;
    return has_few_blocks || (!heap && disk.f_files && disk.f_ffree < SPARE_INODES) ? ENOSPC : 0;
}

static int lock_and_map(long fd) {
    /* A reader may hold the lock for an instant. One that was stopped there must not stop the job. */
    for (int tries = 0; syscall(SYS_flock, fd, LOCK_EX | LOCK_NB); tries++) {
        if (errno != EWOULDBLOCK || tries == 100) return errno;
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    long mapped = syscall(SYS_mmap, NULL, (long)MAX_FILE_BYTES, (long)(PROT_READ | PROT_WRITE), (long)MAP_SHARED, fd, 0L);
    if (mapped == -1) return errno;
    syscall(SYS_madvise, mapped, (long)MAX_FILE_BYTES, MADV_RANDOM); /* read-ahead would only fetch zeros */
    ((struct header *)mapped)->mapped_at = (uint64_t)mapped;
    own.used = sizeof *heap;
    STORE(heap, (struct header *)mapped);
    return 0;
}

static int extend_open_file(long fd, uint64_t size) {
    static struct stat status;
    if (syscall(SYS_fstat, fd, &status)) return errno;
    if (heap && status.st_ino != own.inode) return ESTALE;
    own.inode = status.st_ino;
    if (syscall(SYS_fallocate, fd, 0, own.size, size - own.size)) return errno;
    return heap ? 0 : lock_and_map(fd);
}

static int extend(uint64_t size) {
    lock_block_signals();
    if (LOAD(sampler_state) != ON || (!heap && !is_owner_process())) return EAGAIN;
    int error = check_room(size);
    if (error || (!heap && (error = name_own_file()))) return error;
    long fd = folder_open(own.name, heap ? O_RDWR : O_RDWR | O_CREAT | O_EXCL);
    if (fd < 0) return errno;
    error = extend_open_file(fd, size);
    syscall(SYS_close, fd);
    if (!error) own.size = size;
    else if (!heap) remove_file(own.name);
    return error;
}

/* Many small processes must not leave the one that matters without room, so the less one holds the sooner it stops.
 * Until it has a file, all that is known is what it has allocated. */
static unsigned eighths_allowed(uint64_t size) {
    if (size * HELD_PER_BYTE > file_justified_by) return 4;
    if (file_justified_by < HUGE_BLOCK) return 6;
    return heap ? 8 : 7;
}

static bool is_passing(int error) { return error == EMFILE || error == ENFILE || error == EAGAIN; }

static int resize(uint64_t size) {
    if (own.retry_at && boot_time() < own.retry_at) return file_shortage = NOTE_CANNOT_GROW, own.last_error;
    int error = folder_reserve(size - own.size, eighths_allowed(size));
    if (!error && (error = extend(size)) && !is_passing(error)) own.retry_at = boot_time() + RETRY_AFTER;
    if (error) file_shortage = error == OVER_BUDGET ? NOTE_OVER_BUDGET : NOTE_CANNOT_GROW;
    return own.last_error = error;
}

/* The reason goes in the name of an empty file, PID-START.ERRNO.off, which needs no room on the disk. */
static void leave_note(int error) {
    lock_block_signals();
    own.was_refused = true;
    if (!folder_may_leave_note() || name_own_file()) return;
    char digits[] = {(char)('0' + error / 100), (char)('0' + error / 10 % 10), (char)('0' + error % 10), 0};
    strcpy(stpcpy(strrchr(strcpy(own.note, own.name), '.') + 1, digits), ".off");
    long fd = folder_open(own.note, O_WRONLY | O_CREAT);
    if (fd >= 0) syscall(SYS_close, fd);
}

/* Sets `heap`, or gives an errno or OVER_BUDGET. It is cheap to call again after a failure. */
int file_create(void) {
    int error = resize(whole_pages(1));
    if (error && !is_passing(error) && !own.was_refused) leave_note(error);
    if (!error && *own.note) remove_file(own.note);
    return error;
}

/* Gives the offset of that many zeroed bytes, or 0. The file is kept a little longer than it need be, so that a few
 * more lines can be named after the disk has filled. What `can_wait` leaves that headroom to them. */
uint32_t file_append(size_t bytes, bool can_wait) {
    uint64_t offset = own.used, end = offset + ((bytes + 7) & ~(size_t)7);
    uint64_t headroom = min(file_justified_by / HELD_PER_HEADROOM_BYTE, MAX_HEADROOM);
    bool is_short = min(end + headroom / 2, MAX_FILE_BYTES) > own.size;
    if (is_short && resize(min(whole_pages(end + headroom), MAX_FILE_BYTES)) && can_wait) return 0;
    if (end > own.size) return 0;
    own.used = end;
    return (uint32_t)offset;
}

/* In a forked child. If the tables are `in_use`, private memory takes their place. */
void file_forget(bool in_use) {
    long private = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (in_use) {
        if (heap) syscall(SYS_mmap, heap, (long)MAX_FILE_BYTES, (long)(PROT_READ | PROT_WRITE), private, -1L, 0L);
        return;
    }
    if (heap) syscall(SYS_munmap, heap, (long)MAX_FILE_BYTES);
    heap = NULL;
    memset(&own, 0, sizeof own);
}
