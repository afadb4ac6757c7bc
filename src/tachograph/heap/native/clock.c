/* The clocks, read without entering the kernel where that is possible. */
#include "sampler.h"

#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int ask_kernel(clockid_t clock, struct timespec *now) {
    int saved_errno = errno, result = (int)syscall(SYS_clock_gettime, clock, now);
    errno = saved_errno;
    return result;
}

static int (*get_time)(clockid_t, struct timespec *) = ask_kernel;

/* Asking by version gives glibc's own, and not that of a library which fakes the time and allocates. */
void clock_resolve(void) {
    void *found = dlvsym ? dlvsym(RTLD_DEFAULT, "clock_gettime", "GLIBC_2.17") : NULL;
    if (found) get_time = found;
}

static uint64_t nanoseconds(int (*source)(clockid_t, struct timespec *), clockid_t clock) {
    struct timespec now = {0};
    source(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t boot_time(void) { return nanoseconds(get_time, CLOCK_BOOTTIME); }

uint64_t thread_cpu_time(void) { return nanoseconds(ask_kernel, CLOCK_THREAD_CPUTIME_ID); }

/* The boot time, later at each call. Unless it must be exact it may lag by one tick, and costs a quarter as much. */
uint64_t recent_time(bool exact) {
    static uint64_t last_tick, last;
    uint64_t tick = nanoseconds(get_time, CLOCK_MONOTONIC_COARSE);
    last = exact || tick != last_tick ? boot_time() : last + 1;
    last_tick = tick;
    return last;
}
