/* The stack reader, which runs in the recorder. library.py mirrors its structures. One thread calls it. */
#pragma once
#include "../../heap/native/cpython.h"

#pragma GCC visibility push(hidden)

/* The codes of record/stacks.py. */
enum state { RAN, WAITED_FOR_CORE, SLEPT, STILL_ASLEEP, ENDED };
enum wait { NO_WAIT, LOCK, GIL, PIPE_READ, PIPE_WRITE, SOCKET, POLL, CHILD, DISK, FILE_LOCK, TIMER, STOPPED, OTHER };
enum { HAS_TIMEOUT = 16, HAS_NO_TIMEOUT = 32 }; /* added to a wait, where that is known */

/* A thread to follow, as the recorder describes it. */
struct target {
    uint64_t number;       /* in the record */
    uint64_t image;        /* tells address spaces apart */
    uint64_t pid, tid, memory, keeps_files_open;
    uint64_t minor, code_size, code_type, str_type, runtime, runtime_size; /* 0 in a program that is not Python */
    uint64_t thread_state;
    uint64_t ticks_apart; /* how often to look at it; the recorder may change this and the state */
};

struct row {
    uint64_t number, stack, wait, state, ms, at_ms;
};

/* What one batch found. A definition is a `struct definition` and then its content. */
struct output {
    struct row *rows;
    uint64_t row_count, max_rows;
    char *definitions;
    uint64_t definitions_size, max_definitions_size;
};
struct definition {
    uint64_t hash;
    uint32_t size;
    uint32_t pid; /* 0 for a stack, whose content is its frames' hashes */
};

enum task_file { SCHEDSTAT, SYSCALL, STAT, WCHAN, TASK_FILES };
struct thread {
    struct target target;
    struct interpreter_view view;
    int files[TASK_FILES];
    uint64_t ran_ns, waited_ns, timeslices;
    uint64_t looked_at, checked_at, moved_at, ticks_left;
    struct row last;
    uint64_t open_row; /* counting from 1: the row of this batch that a sleep is being added to */
};

/* waits.c */
long read_task_file(struct thread *thread, enum task_file file, char *text, size_t size);
enum wait wait_of(struct thread *thread); /* NO_WAIT if it can run */

/* stack.c. It gives the stack's hash, which is 0 for an empty one. */
enum { MAX_STACK = 1024 };
bool read_stack(const struct thread *thread, uint64_t now_ms, struct output *output, uint64_t *stack);

#pragma GCC visibility pop
