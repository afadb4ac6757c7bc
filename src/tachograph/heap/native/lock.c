/* Guards the tables. Under the lock nothing allocates, takes another lock or can be cancelled.
 *
 * The usual sample holds it for some tens of nanoseconds and makes no system call. Anything longer first has the job's
 * signals wait. So a handler can, rarely, run with the lock held, as it can with one of malloc's. If it then jumps
 * away, forks or waits for another thread, the sampler gives up and the job goes on.
 */
#include "sampler.h"

#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { FREE, HELD };
enum { WIPE_ON_FORK = 18 /* MADV_WIPEONFORK, from Linux 4.14 */, MAX_REENTRIES = 100, SPINS = 200 };
/* Leaving the lock is a plain store, which can miss a thread that is just falling asleep, so sleeps are short. */
static const uint64_t NAP = 1000000, MAX_WAIT = 10000 * NAP;

enum state sampler_state;
static uint32_t lock, sleepers;
static THREAD_LOCAL struct {
    bool inside;
    uint8_t reentries;
} thread;
/* These belong to the holder. */
static bool signals_blocked;
static uint64_t job_signals;
static int job_errno;

/* The child of a bare clone runs no fork handler, and must not touch its parent's file. The kernel zeroes this page
 * in every child, which saves asking for the pid each time. */
static _Alignas(MAX_PAGE) union {
    bool confirmed;
    char whole[MAX_PAGE];
} ownership;
static bool kernel_wipes;
static long owner;

void lock_start(void) {
    owner = syscall(SYS_getpid);
    kernel_wipes = !syscall(SYS_madvise, &ownership, sizeof ownership, WIPE_ON_FORK);
}

/* False also in a child of vfork, which shares the tables along with the heap. */
bool is_owner_process(void) { return syscall(SYS_getpid) == owner; }

bool owns_tables(void) {
    if (__builtin_expect(ownership.confirmed, true)) return true;
    if (!is_owner_process()) return false;
    if (kernel_wipes) ownership.confirmed = true;
    return true;
}

/* Frees will be missed from now on, so the note tells readers to trust nothing in the file. */
SLOW_PATH void give_up(void) {
    STORE(sampler_state, OFF);
    if (LOAD(heap)) add_note(NOTE_INTERRUPTED);
}

static inline bool try_lock(void) { return __atomic_exchange_n(&lock, HELD, __ATOMIC_SEQ_CST) == FREE; }

SLOW_PATH bool wait_for_lock(void) {
    for (int spin = 0; spin < SPINS; spin++)
        if (LOAD(lock) == FREE && try_lock()) return true;
    int saved_errno = errno;
    bool held = false;
    __atomic_add_fetch(&sleepers, 1, __ATOMIC_SEQ_CST);
    for (uint64_t waited = 0; LOAD(sampler_state) == ON && !(held = try_lock());) {
        uint64_t began = boot_time();
        bool woken = !syscall(SYS_futex, &lock, FUTEX_WAIT_PRIVATE, HELD, &(struct timespec){.tv_nsec = (long)NAP});
        uint64_t slept = boot_time() - began;
        /* A holder whose signals are blocked will come back. A long nap means that the whole process was stopped. */
        waited = woken || LOAD(signals_blocked) ? 0 : waited + (slept < NAP ? slept : NAP);
        if (waited >= MAX_WAIT) give_up();
    }
    __atomic_sub_fetch(&sleepers, 1, __ATOMIC_RELAXED);
    errno = saved_errno;
    return held;
}

bool lock_enter(void) {
    if (LOAD(sampler_state) != ON || !owns_tables()) return false;
    if (__builtin_expect(thread.inside, false)) {
        if (++thread.reentries == MAX_REENTRIES) give_up();
        return false;
    }
    thread.inside = true;
    return try_lock() || (thread.inside = wait_for_lock());
}

/* Until the lock is left. It also keeps errno for the job, so it comes before any system call. */
void lock_block_signals(void) {
    /* The kernel kills a process that blocks the signals left out here. */
    static const uint64_t blocked = ~(1ull << (SIGSEGV - 1) | 1ull << (SIGBUS - 1) | 1ull << (SIGSYS - 1));
    if (signals_blocked) return;
    job_errno = errno;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &job_signals, sizeof blocked);
    STORE(signals_blocked, true);
}

SLOW_PATH void wake_a_waiter(void) {
    int saved_errno = errno;
    syscall(SYS_futex, &lock, FUTEX_WAKE_PRIVATE, 1);
    errno = saved_errno;
}

static inline void release(void) {
    STORE(lock, FREE);
    if (LOAD(sleepers)) wake_a_waiter();
    STORE(thread.inside, false);
    thread.reentries = 0;
}

SLOW_PATH void release_and_unblock(void) {
    uint64_t signals = job_signals;
    int saved_errno = job_errno;
    STORE(signals_blocked, false);
    release();
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &signals, NULL, sizeof signals);
    errno = saved_errno;
}

void lock_leave(void) {
    if (heap && LOAD(heap->stop)) STORE(sampler_state, OFF);
    if (signals_blocked) release_and_unblock();
    else release();
}

bool lock_is_held(void) { return __atomic_load_n(&lock, __ATOMIC_SEQ_CST) != FREE; }

/* True if a signal handler has forked in the middle of a sample, to which the child may yet return. */
bool lock_after_fork(void) {
    owner = syscall(SYS_getpid);
    lock = FREE;
    sleepers = 0;
    signals_blocked = false;
    if (thread.inside) sampler_state = OFF;
    return thread.inside;
}
