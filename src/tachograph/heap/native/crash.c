/* Notes the Python stack and the library of a crash, and then lets the signal do what it would have done.
 *
 * Our handler stands only where the job has the default action, and the job is told that it has the default.
 */
#include "sampler.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

enum { MAX_FRAMES_NOTED = 256, MAX_NOTE_BYTES = 32 << 10, MAX_NOTES_BYTES = 256 << 10, MAX_NAPS = 200 };
static const int crash_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
static bool is_on;
static char path[MAX_TEXT];
static long noting_process;

static bool is_watched(int number) {
    for (size_t at = 0; is_on && at < LENGTH(crash_signals); at++)
        if (crash_signals[at] == number) return true;
    return false;
}

static char *put_library(char *out, const ucontext_t *context) {
    static char maps[MAPS_BUFFER];
#ifdef __x86_64__
    const void *instruction = (const void *)context->uc_mcontext.gregs[REG_RIP];
#else
    const void *instruction = (const void *)context->uc_mcontext.pc;
#endif
    const char *line = find_mapping(instruction, &(struct library){0}, maps);
    const char *name = line ? strrchr(line, '/') : NULL;
    return stpcpy(out, name ? name + 1 : "") + 1;
}

static char *put_stack(char *out, const char *end) {
    static struct raw_frame frames[MAX_FRAMES_NOTED];
    static struct frame_text text;
    struct interpreter_view view;
    uintptr_t thread_state = python_own_view(&view);
    view.memory = thread_state ? (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/mem", O_RDONLY | O_CLOEXEC) : -1;
    if (view.memory < 0) return out;
    int count = read_frames(&view, thread_state, frames, LENGTH(frames));
    struct code_header code;
    for (int at = 0; at < count && end - out > MAX_FRAME_BYTES; at++) {
        if (!read_code(&view, &frames[at], &code) || !read_text(&view, &code, frames[at].instruction, &text)) break;
        if (!text.is_hidden) out = put_frame(out, &text);
    }
    syscall(SYS_close, view.memory);
    return out;
}

/* A `struct crash_note`, the library's name, and the frames. */
static void write_note(int number, bool is_fault, const ucontext_t *context) {
    static _Alignas(8) char bytes[MAX_NOTE_BYTES];
    struct rlimit limit; /* going past it would raise SIGXFSZ */
    if (syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) || limit.rlim_cur < 2 * MAX_NOTES_BYTES) return;
    long fd = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0) return;
    if (syscall(SYS_lseek, fd, 0L, SEEK_END) < MAX_NOTES_BYTES) {
        char *end = bytes + sizeof(struct crash_note);
        /* A signal that was raised or sent says nothing by where it arrived. */
        end = put_stack(is_fault ? put_library(end, context) : stpcpy(end, "") + 1, bytes + sizeof bytes);
        *(struct crash_note *)bytes = (struct crash_note){(uint32_t)(end - bytes), (uint32_t)syscall(SYS_getpid), number};
        syscall(SYS_write, fd, bytes, end - bytes);
    }
    syscall(SYS_close, fd);
}

static void on_crash(int number, siginfo_t *info, void *context) {
    int saved_errno = errno;
    long pid = syscall(SYS_getpid), tid = syscall(SYS_gettid);
    bool is_fault = info->si_code > 0 && !(number == SIGBUS && info->si_code == BUS_MCEERR_AO);
    if (__atomic_exchange_n(&noting_process, pid, __ATOMIC_SEQ_CST) != pid) write_note(number, is_fault, context);
    /* The threads of one parallel loop crash together. The first ends the process once it has written. */
    else for (int nap = 0; nap < MAX_NAPS; nap++) syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000000}, NULL);
    next.sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    /* A fault happens again on return. Either way the core dump shows the job's own frame, and the same signal. */
    if (!is_fault && syscall(SYS_rt_tgsigqueueinfo, pid, tid, number, info)) syscall(SYS_tgkill, pid, tid, number);
    errno = saved_errno;
}

/* Unless the job's own handler is giving up, on an alternate stack that may have no room for ours. */
static void stand_in(int number) {
    int saved_errno = errno;
    stack_t stack;
    struct sigaction ours = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO};
    sigfillset(&ours.sa_mask);
    if (!syscall(SYS_sigaltstack, NULL, &stack) && !(stack.ss_flags & SS_ONSTACK)) next.sigaction(number, &ours, NULL);
    errno = saved_errno;
}

void crash_start(void) {
    strcpy(path, folder_path("crashes"));
    is_on = true;
    struct sigaction old;
    for (size_t at = 0; at < LENGTH(crash_signals); at++)
        if (!next.sigaction(crash_signals[at], NULL, &old) && old.sa_handler == SIG_DFL) stand_in(crash_signals[at]);
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    next_resolve();
    if (!is_watched(number)) return next.sigaction(number, action, old);
    bool is_default = action && action->sa_handler == SIG_DFL; /* read first: `old` may be the same structure */
    int result = next.sigaction(number, action, old);
    if (!result && old && old->sa_sigaction == on_crash) *old = (struct sigaction){.sa_handler = SIG_DFL};
    if (!result && is_default) stand_in(number);
    return result;
}

static sighandler_t after_signal(int number, sighandler_t handler, sighandler_t old) {
    if (old != SIG_ERR && handler == SIG_DFL && is_watched(number)) stand_in(number);
    return (void *)old == (void *)on_crash ? SIG_DFL : old;
}

EXPORT sighandler_t signal(int number, sighandler_t handler) {
    next_resolve();
    return after_signal(number, handler, next.signal(number, handler));
}

/* What `signal` means in strict ISO C. */
EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler) {
    next_resolve();
    return after_signal(number, handler, next.__sysv_signal(number, handler));
}
