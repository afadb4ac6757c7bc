/* Looks at threads at random intervals, so that no rhythm of the job's can fool it. */
#include "reader.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_GAP_MS = 5000,   /* that one look may stand for; a longer one means that we were stopped */
    MAX_SLEEPER_TICKS = 9, /* beyond a thread's usual gap */
    SLEEP_PER_GAP = 20,  /* one that is always found asleep in one place gets this share of that time as its gap */
    RECHECK_MS = 3000,   /* its counters do not show that it has been woken, until it gets a core */
};

static uint64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static uint64_t random_below(uint64_t bound) {
    static uint64_t state;
    if (!state) state = now_ms();
    return mix(mix(0, ++state), 1) % bound;
}

EXPORT bool reader_knows(int minor, int code_size) { return version_of(minor, code_size); }

EXPORT struct thread *reader_follow(const struct target *target) {
    const struct version *version = version_of((int)target->minor, (int64_t)target->code_size);
    struct thread *thread = calloc(1, sizeof *thread);
    if (!thread) return NULL;
    thread->target = *target;
    thread->view = (struct interpreter_view){version, target->code_type, target->str_type, (int)target->memory};
    for (int file = 0; file < TASK_FILES; file++) thread->files[file] = -1;
    thread->looked_at = thread->moved_at = now_ms();
    return thread;
}

EXPORT void reader_drop(struct thread *thread) {
    for (int file = 0; file < TASK_FILES; file++)
        if (thread->files[file] >= 0) close(thread->files[file]);
    free(thread);
}

/* Fills in the row's state, wait and stack. False if the stack could not be read. */
static bool observe(struct thread *thread, uint64_t now, struct output *output, struct row *row) {
    char text[96], *rest;
    bool is_counted = read_task_file(thread, SCHEDSTAT, text, sizeof text) > 0;
    if (!is_counted && errno == ESRCH) return row->state = ENDED;
    uint64_t ran = strtoull(text, &rest, 10), waited = strtoull(rest, &rest, 10), timeslices = strtoull(rest, NULL, 10);
    bool has_not_run = timeslices && timeslices == thread->timeslices && thread->last.state >= SLEPT;
    if (has_not_run && now - thread->checked_at < RECHECK_MS) return row->state = STILL_ASLEEP;
    enum wait wait = wait_of(thread);
    thread->checked_at = now;
    if (has_not_run && wait) return row->state = STILL_ASLEEP;
    if (thread->view.version && !read_stack(thread, now, output, &row->stack)) return false;
    /* Our own waking can take its core, so whether it had one is drawn from the scheduler's account. */
    uint64_t running = ran - thread->ran_ns, waiting = waited - thread->waited_ns;
    bool had_core = !timeslices || (running && random_below(running + waiting) < running);
    row->state = wait ? SLEPT : had_core ? RAN : WAITED_FOR_CORE;
    row->wait = wait;
    thread->ran_ns = ran, thread->waited_ns = waited, thread->timeslices = timeslices;
    return true;
}

static void look(struct thread *thread, uint64_t now, uint64_t tick_ms, struct output *output) {
    struct row row = thread->last;
    if (row.state == ENDED || !observe(thread, now, output, &row)) return;
    row.number = thread->target.number;
    row.ms = min(now - thread->looked_at, MAX_GAP_MS);
    row.at_ms = thread->looked_at = now;
    if (row.state < SLEPT || row.stack != thread->last.stack) thread->moved_at = now;
    thread->last = row;
    if (row.state == STILL_ASLEEP && thread->open_row) {
        row.ms += output->rows[thread->open_row - 1].ms;
        output->rows[thread->open_row - 1] = row;
    } else {
        output->rows[output->row_count++] = row;
        thread->open_row = row.state == STILL_ASLEEP ? output->row_count : 0;
    }
    uint64_t ticks = min((now - thread->moved_at) / SLEEP_PER_GAP / tick_ms, MAX_SLEEPER_TICKS + thread->target.ticks_apart);
    thread->ticks_left = ticks > thread->target.ticks_apart ? ticks : thread->target.ticks_apart;
}

/* Samples for about that long, or until `stop` is readable or the output is full. Gives the time at its end. */
EXPORT uint64_t reader_sample(struct thread **threads, uint64_t count, uint64_t duration_ms, uint64_t tick_ms, int stop,
                              struct output *output) {
    output->row_count = output->definitions_size = 0;
    for (uint64_t at = 0; at < count; at++) threads[at]->open_row = 0;
    uint64_t now = now_ms(), until = now + duration_ms - tick_ms / 2;
    while (now < until && output->row_count + count <= output->max_rows &&
           output->definitions_size < output->max_definitions_size / 2) {
        bool is_stopped = poll(&(struct pollfd){stop, POLLIN, 0}, 1, (int)(tick_ms / 4 + random_below(3 * tick_ms / 2))) > 0;
        now = now_ms();
        if (is_stopped) break;
        for (uint64_t at = 0; at < count; at++)
            if (threads[at]->ticks_left <= 1) look(threads[at], now, tick_ms, output);
            else threads[at]->ticks_left--;
    }
    return now;
}
