/* Signal handlers that do their worst while the sampler holds its lock.
 *
 * Preloaded, this stands in for the clock, which the sampler reads there, and raises the signal.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static __thread volatile int armed;
static sigjmp_buf escape;
static volatile pid_t child = -1;

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (armed && clock == CLOCK_MONOTONIC_COARSE) armed = 0, raise(SIGUSR1);
    return (int)syscall(SYS_clock_gettime, clock, now);
}

static void *map_some(void *unused) {
    for (int count = 0; count < 200; count++)
        munmap(mmap(NULL, 2 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 2 << 20);
    return unused;
}

static void interrupt_a_sample(void (*handler)(int)) {
    signal(SIGUSR1, handler);
    map_some(NULL); /* a new stack is named with signals blocked */
    armed = 1;
    if (!sigsetjmp(escape, 1)) map_some(NULL);
}

static void jump(int number) { siglongjmp(escape, number); }

static void make_child(int number) { (void)number, child = fork(); }

int jump_out(void) {
    interrupt_a_sample(jump);
    map_some(NULL);
    return armed;
}

/* As a collector does that has stopped the other threads by a signal. */
int jump_out_and_let_another_thread_map(void) {
    pthread_t thread;
    interrupt_a_sample(jump);
    return armed || pthread_create(&thread, NULL, map_some, NULL) || pthread_join(thread, NULL);
}

/* The child returns into the sample. Gives its wait status. */
int fork_and_return(void) {
    int status = -1;
    interrupt_a_sample(make_child);
    if (!child) _exit(0);
    waitpid(child, &status, 0);
    return status;
}
