/* Lets the recorder read this process's stacks where Yama allows that only to ancestors. */
#include "sampler.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static char reader_stat[32];
static long reader;
static uint64_t reader_start;

/* The permission is not inherited, so each fork gives it again. */
void access_grant(void) {
    if (!reader) return;
    int saved_errno = errno;
    /* The pid may be another's by now, or in this namespace. */
    const char *start = start_time_in(reader_stat);
    if (start && strtoull(start, NULL, 10) == reader_start) syscall(SYS_prctl, PR_SET_PTRACER, reader, 0L, 0L, 0L);
    errno = saved_errno;
}

/* TACHO_STACKS is "on", or under Yama the reader's "PID:START". Gives whether it is set. */
bool access_start(void) {
    const char *value = secure_getenv("TACHO_STACKS");
    if (!value) return false;
    char *rest;
    long pid = strtol(value, &rest, 10);
    if (pid > 0 && *rest == ':') {
        reader_start = strtoull(rest + 1, NULL, 10);
        snprintf(reader_stat, sizeof reader_stat, "/proc/%d/stat", (int)(reader = pid));
    }
    access_grant();
    return true;
}
