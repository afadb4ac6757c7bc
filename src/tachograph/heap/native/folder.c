/* The run's state folder, and the budget that its processes share.
 *
 * A process adds to the budget's count before its file grows. Nobody subtracts when a file is removed, since that
 * party may be killed. Instead the folder is counted afresh whenever it seems to have grown by half, so the work of
 * counting stays in proportion to the number of processes.
 */
#include "sampler.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MAX_DEAD = 32,          /* files of dead processes that may wait for a reader */
    DEAD_SHARE_DIVISOR = 4, /* and their share of the budget */
    MAX_NOTES = 32,
    MIN_COUNT_STEP = 128 << 10,
    QUIET_PER_FILE = 200000, /* nanoseconds: about 100 times what it takes to count one */
};

static char path[MAX_TEXT];
static char *name_in_path;
static struct budget *budget; /* a forked child keeps its parent's mapping */

bool folder_configure(void) {
    const char *folder = secure_getenv("TACHO_HEAP_DIR");
    if (!folder || *folder != '/' || strlen(folder) > sizeof path - MAX_NAME - 2) return false;
    name_in_path = stpcpy(stpcpy(path, folder), "/");
    return true;
}

/* Good until the next call. */
const char *folder_path(const char *name) {
    strcpy(name_in_path, name);
    return path;
}

long folder_open(const char *name, int flags) {
    return syscall(SYS_openat, AT_FDCWD, folder_path(name), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
}

static int map_budget(void) {
    lock_block_signals();
    long fd = folder_open("budget", O_RDWR), mapped = -1;
    if (fd < 0) return errno;
    int error = ENOENT;
    if (syscall(SYS_lseek, fd, 0L, SEEK_END) >= (long)sizeof *budget) {
        mapped = syscall(SYS_mmap, NULL, sizeof *budget, (long)(PROT_READ | PROT_WRITE), (long)MAP_SHARED, fd, 0L);
        error = mapped == -1 ? errno : 0;
    }
    syscall(SYS_close, fd);
    if (!error) budget = (struct budget *)mapped;
    return error;
}

/* Gives the bytes that the file's process held when it died, or -1 if it is alive. */
static int64_t held_by_dead(const char *name) {
    if (!syscall(SYS_kill, atoi(name), 0) || errno != ESRCH) return -1;
    long fd = folder_open(name, O_RDONLY);
    if (fd < 0) return -1;
    uint64_t bytes = 0;
    bool dead = !syscall(SYS_flock, fd, LOCK_SH | LOCK_NB); /* it may live in another pid namespace */
    if (dead) syscall(SYS_pread64, fd, &bytes, sizeof bytes, offsetof(struct header, live_bytes));
    syscall(SYS_close, fd);
    return dead ? (int64_t)(bytes & INT64_MAX) : -1;
}

static struct census {
    uint64_t files, live_bytes, dead_bytes;
    size_t dead_count;
    struct dead {
        int64_t held;
        uint64_t bytes;
        char name[MAX_NAME];
    } dead[MAX_DEAD + 1];
} census;

/* Of the files that nobody has read, those of the largest heaps stay, since an OOM victim is among them. */
static void trim_dead(void) {
    while (census.dead_count > MAX_DEAD ||
           (census.dead_count > 1 && census.dead_bytes > budget->limit / DEAD_SHARE_DIVISOR)) {
        struct dead *least = census.dead;
        for (struct dead *other = census.dead; other < census.dead + census.dead_count; other++)
            if (other->held < least->held) least = other;
        syscall(SYS_unlinkat, AT_FDCWD, folder_path(least->name), 0);
        census.dead_bytes -= least->bytes;
        *least = census.dead[--census.dead_count];
    }
}

static void count_file(long folder, const char *name) {
    static struct stat status;
    bool is_heap_file = strlen(name) < MAX_NAME && atoi(name) > 0;
    if (syscall(SYS_newfstatat, folder, name, &status, AT_SYMLINK_NOFOLLOW) || !S_ISREG(status.st_mode)) return;
    uint64_t bytes = (uint64_t)status.st_blocks * 512;
    int64_t held = is_heap_file && !strstr(name, ".off") ? held_by_dead(name) : -1;
    census.files++;
    if (held < 0) {
        census.live_bytes += bytes;
        return;
    }
    struct dead *dead = &census.dead[census.dead_count++];
    *dead = (struct dead){.held = held, .bytes = bytes};
    strcpy(dead->name, name);
    census.dead_bytes += bytes;
    trim_dead();
}

/* Several processes may be in here at once. Each stores a fair count, so it does not matter whose is last. */
static void count_folder(void) {
    static _Alignas(8) char entries[4096];
    lock_block_signals();
    uint64_t taken = LOAD(budget->taken);
    /* So that the others do not all begin too. */
    STORE(budget->next_count, taken + (taken - LOAD(budget->released)) / 2 + MIN_COUNT_STEP);
    STORE(budget->quiet_until, boot_time() + MAX_DEAD * QUIET_PER_FILE);
    long folder = folder_open("", O_RDONLY | O_DIRECTORY), length;
    if (folder < 0) return;
    census.files = census.live_bytes = census.dead_bytes = census.dead_count = 0;
    while ((length = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0)
        for (char *at = entries; at < entries + length; at += *(uint16_t *)(at + offsetof(struct dirent64, d_reclen)))
            count_file(folder, at + offsetof(struct dirent64, d_name));
    syscall(SYS_close, folder);
    uint64_t used = census.live_bytes + census.dead_bytes;
    STORE(budget->released, taken - used);
    STORE(budget->next_count, taken + used / 2 + MIN_COUNT_STEP);
    STORE(budget->quiet_until, boot_time() + census.files * QUIET_PER_FILE);
}

static bool take(uint64_t bytes, uint64_t ceiling) {
    uint64_t taken = LOAD(budget->taken);
    do
        if ((int64_t)(taken + bytes - LOAD(budget->released)) > (int64_t)ceiling) return false;
    while (!__atomic_compare_exchange_n(&budget->taken, &taken, taken + bytes, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return true;
}

/* Takes that many bytes, if no more than `eighths` of the budget are then in use. Gives an errno, or OVER_BUDGET. */
int folder_reserve(uint64_t bytes, unsigned eighths) {
    int error = budget ? 0 : map_budget();
    if (error) return error;
    if (LOAD(budget->taken) >= LOAD(budget->next_count)) count_folder();
    uint64_t ceiling = budget->limit / 8 * eighths;
    if (take(bytes, ceiling)) return 0;
    if (boot_time() < LOAD(budget->quiet_until)) return OVER_BUDGET;
    count_folder();
    return take(bytes, ceiling) ? 0 : OVER_BUDGET;
}

/* A note takes no room but an inode, and the first few say all that there is to say. */
bool folder_may_leave_note(void) {
    return budget && __atomic_fetch_add(&budget->notes_left_behind, 1, __ATOMIC_RELAXED) < MAX_NOTES;
}

/* Tells the recorder to look for a file with collectives. */
void folder_count_rank(void) { __atomic_add_fetch(&budget->ranks, 1, __ATOMIC_RELEASE); }

/* Tells the recorder to look for a file with GPU memory. */
void folder_count_gpu_user(void) { __atomic_add_fetch(&budget->gpu_users, 1, __ATOMIC_RELEASE); }
