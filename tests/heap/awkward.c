/* Native code that a job might call: threads of its own, a private allocator, and a stress test. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : abort())

static char *map(size_t size) {
    char *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mapped != MAP_FAILED);
    return mapped;
}

void *make_arena(size_t size) { return memset(map(size), 1, size); }

static void *hold(void *size) { return memset(malloc((size_t)size), 1, (size_t)size); }

void hold_in_thread(size_t size) {
    pthread_t thread;
    pthread_attr_t smallest_stack;
    pthread_attr_init(&smallest_stack);
    pthread_attr_setstacksize(&smallest_stack, (size_t)sysconf(_SC_THREAD_STACK_MIN));
    CHECK(!pthread_create(&thread, &smallest_stack, hold, (void *)size));
    pthread_join(thread, NULL);
}

void *hold_many(size_t count, size_t size) {
    void **last = NULL;
    for (void **block; count--; last = block) *(block = malloc(size)) = last;
    return last;
}

/* Frees all but each `spared`th block of hold_many's, or all if that is 0. */
void release_many(void **block, size_t spared) {
    for (size_t count = 0; block; count++) {
        void **next = *block;
        if (!spared || count % spared) free(block);
        block = next;
    }
}

/* Allocates by every route, checks that blocks keep their contents and errno its value, and frees everything. */
void churn(unsigned seed, int rounds) {
    enum { SLOTS = 32, PAGES = 64 << 10 };
    char *blocks[SLOTS] = {0};
    while (rounds--) {
        int slot = rand_r(&seed) % SLOTS;
        size_t size = 1 + (size_t)rand_r(&seed) % (64 << rand_r(&seed) % 15);
        CHECK(!blocks[slot] || *blocks[slot] == slot);
        errno = EDOM;
        int route = rand_r(&seed) % 6;
        if (route > 1 || !blocks[slot]) free(blocks[slot]), blocks[slot] = NULL;
        if (route <= 1) blocks[slot] = realloc(blocks[slot], size);
        if (route == 2) blocks[slot] = malloc(size);
        if (route == 3) CHECK(!*(blocks[slot] = calloc(1, size)));
        if (route == 4) CHECK(!posix_memalign((void **)&blocks[slot], 64, size) && !((size_t)blocks[slot] % 64));
        if (route == 5) {
            char *mapped = map(8 * PAGES);
            *mapped = 7;
            CHECK(!munmap(mapped + 3 * PAGES, PAGES));
            char *moved = mremap(mapped, 3 * PAGES, 20 * PAGES, MREMAP_MAYMOVE);
            CHECK(moved != MAP_FAILED && *moved == 7);
            CHECK(!munmap(moved, 20 * PAGES) && !munmap(mapped + 4 * PAGES, 4 * PAGES) && errno == EDOM);
        }
        if (blocks[slot]) *blocks[slot] = (char)slot;
    }
    for (int slot = 0; slot < SLOTS; slot++) free(blocks[slot]);
}

static void on_alarm(int number) {
    (void)number;
    int saved = errno;
    munmap(map(2 << 20), 2 << 20);
    errno = saved;
}

void map_in_signal_handlers(int microseconds) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

/* The child runs no fork handler. Returns its wait status. */
int free_in_bare_clone(void *block) {
    int status, pid = (int)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (!pid) {
        free(block);
        hold((void *)(64 << 20));
        _exit(0);
    }
    waitpid(pid, &status, 0);
    return status;
}
