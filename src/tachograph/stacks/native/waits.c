/* What a sleeping thread waits for, by the system call that it is in. */
#include "reader.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Gives the length of the text, or -1. The files that every look needs may stay open. */
long read_task_file(struct thread *thread, enum task_file file, char *text, size_t size) {
    static const char *const names[] = {"schedstat", "syscall", "stat", "wchan"};
    int *fd = &thread->files[file];
    if (*fd < 0) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/task/%d/%s", (int)thread->target.pid, (int)thread->target.tid, names[file]);
        *fd = open(path, O_RDONLY | O_CLOEXEC);
    }
    long length = *fd < 0 ? -1 : pread(*fd, text, size - 1, 0);
    text[length < 0 ? 0 : length] = 0;
    if (*fd >= 0 && (file > SYSCALL || !thread->target.keeps_files_open)) close(*fd), *fd = -1;
    return length;
}

static enum wait by_state(struct thread *thread) {
    char text[512];
    read_task_file(thread, STAT, text, sizeof text);
    const char *name_end = strrchr(text, ')');
    char state = name_end && name_end[1] ? name_end[2] : 0;
    if (state == 'R') return NO_WAIT;
    if (state == 'T' || state == 't') return STOPPED;
    read_task_file(thread, WCHAN, text, sizeof text);
    if (strstr(text, "pipe_")) return strstr(text, "write") ? PIPE_WRITE : PIPE_READ; /* one that has a name */
    bool is_on_fuse = strstr(text, "request_wait_answer") || (strstr(text, "fuse_") && !strstr(text, "fuse_dev"));
    return state == 'D' || is_on_fuse ? DISK : OTHER;
}

static enum wait by_descriptor(struct thread *thread, uint64_t fd, enum wait on_pipe) {
    char path[64], target[16] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)thread->target.pid, (int)fd);
    if (readlink(path, target, sizeof target - 1) < 0) return OTHER;
    return !strncmp(target, "pipe:", 5) ? on_pipe : !strncmp(target, "socket:", 7) ? SOCKET : by_state(thread);
}

static enum wait timed(enum wait wait, bool has_timeout) { return wait + (has_timeout ? HAS_TIMEOUT : HAS_NO_TIMEOUT); }

enum wait wait_of(struct thread *thread) {
    char text[256], *rest;
    if (read_task_file(thread, SYSCALL, text, sizeof text) <= 0) return by_state(thread);
    if (*text == 'r') return NO_WAIT;
    long number = strtol(text, &rest, 10);
    uint64_t arguments[6];
    for (size_t at = 0; at < LENGTH(arguments); at++) arguments[at] = strtoull(rest, &rest, 16);
    switch (number) {
    case SYS_futex:
        if (arguments[0] - thread->target.runtime < thread->target.runtime_size) return GIL;
        return timed(LOCK, arguments[3]);
    case SYS_read: case SYS_readv: return by_descriptor(thread, arguments[0], PIPE_READ);
    case SYS_write: case SYS_writev: return by_descriptor(thread, arguments[0], PIPE_WRITE);
    case SYS_accept: case SYS_accept4: case SYS_connect: case SYS_recvfrom: case SYS_recvmsg: case SYS_sendto:
    case SYS_sendmsg: return SOCKET;
    case SYS_nanosleep: case SYS_clock_nanosleep: return TIMER;
    case SYS_wait4: case SYS_waitid: return CHILD;
    case SYS_flock: case SYS_fcntl: return FILE_LOCK;
    case SYS_ppoll: return timed(POLL, arguments[2]);
#ifdef SYS_poll
    case SYS_poll: return timed(POLL, (int)arguments[2] >= 0);
    case SYS_select:
#endif
    case SYS_pselect6: return (int)arguments[0] ? timed(POLL, arguments[4]) : TIMER; /* 3.10 sleeps like that */
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait: return timed(POLL, (int)arguments[3] >= 0);
    default: return by_state(thread);
    }
}
