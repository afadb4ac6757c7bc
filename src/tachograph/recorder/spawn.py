"""Starts processes. The job gets the signal state and descriptors that tacho itself was given."""

from __future__ import annotations

import errno
import gc
import os
import resource
import signal
from collections.abc import Callable, Collection
from contextlib import suppress

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.system import linux

# Python ignores these in its own start-up, and we rely on that for our writes.
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}
WATCHED_SIGNALS = signal.valid_signals() - _IGNORED_BY_PYTHON - {signal.SIGKILL, signal.SIGSTOP}
PASSED_SIGNALS = WATCHED_SIGNALS - {signal.SIGCHLD}
TERMINATING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
ENDING_SIGNALS = (signal.SIGINT, *TERMINATING_SIGNALS)

_EXEC_FAILED = 127
_MAX_REASON_BYTES = 4096

_REMEDIES = {
    errno.ENOENT: "Check its spelling, your PATH, and the #! line of a script.",
    errno.EACCES: "Make it executable with chmod +x, or put its interpreter before it.",
    errno.ENOEXEC: "Give the script a #! line, or put its interpreter before it.",
    errno.EAGAIN: "A limit on processes has been reached: see `ulimit -u` and pids.max.",
    errno.EMFILE: "Raise `ulimit -n`.",
    errno.E2BIG: "Shorten its arguments and environment.",
}


class Interrupted(TachoError):
    """A signal came while the job was waiting for its GPUs."""

    def __init__(self, received: signal.struct_siginfo) -> None:
        name = signal.Signals(received.si_signo).name
        super().__init__(f"{name} ended the wait for a GPU, and the job never started")
        self.received = received


class Inheritance:
    """Takes over signals, descriptors and the limit on them, and remembers how they were."""

    def __init__(self) -> None:
        self.leads_group = os.getpgrp() == os.getpid()
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED_SIGNALS)
        self._ignored_children = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN
        self._descriptor_limits = _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # a hard limit can be above what the kernel allows
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        listed = [int(name) for name in os.listdir("/proc/self/fd")]
        self._others = [fd for fd in listed if fd > 2 and os.path.lexists(f"/proc/self/fd/{fd}")]
        # Fill any that are closed, or our own files would take their numbers.
        self.open_streams = [1, 2]
        while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
            self.open_streams = [stream for stream in self.open_streams if stream != fd]
        os.close(fd)

    def spawn(
        self,
        command: list[str],
        env: dict[str, str],
        streams: dict[int, int],
        prepare: Callable[[], None] = lambda: None,
        blocked: Collection[int] = (),
    ) -> int:
        """Returns the pid once the command is running. `streams` maps its descriptors to ours."""
        try:
            failure, report = os.pipe()
            pid = os.fork()
        except OSError as error:
            raise _cannot_start(command, error) from None
        if pid == 0:
            try:
                prepare()
                for stream, source in streams.items():
                    os.dup2(source, stream)
                resource.setrlimit(resource.RLIMIT_NOFILE, self._descriptor_limits)
                self._restore_signals(blocked)
                encoded = {_encode(name): _encode(value) for name, value in env.items()}
                os.execvpe(_encode(command[0]), [_encode(word) for word in command], encoded)
            except Exception as error:
                os.write(report, _encode(str(_cannot_start(command, error)))[:_MAX_REASON_BYTES])
            finally:
                os._exit(_EXEC_FAILED)
        os.close(report)
        reason = os.read(failure, _MAX_REASON_BYTES)
        os.close(failure)
        if reason:
            os.waitpid(pid, 0)
            raise TachoError(os.fsdecode(reason))
        return pid

    def let_go(self, keep_others: bool) -> None:
        """Closes our copies of the job's stdin and other descriptors, so that its own close counts."""
        linux.replace_with_null(0)
        for fd in [] if keep_others else self._others:
            os.close(fd)

    def _restore_signals(self, blocked: Collection[int]) -> None:
        for number in _IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if self._ignored_children:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, {*self._mask, *blocked})


def _encode(text: str) -> bytes:
    """The bytes that were typed. What the locale cannot spell came from a job file, which is UTF-8."""
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape")


def _cannot_start(command: list[str], error: Exception) -> TachoError:
    if not isinstance(error, OSError) or not (code := error.errno):
        return TachoError(f"cannot start {command[0]!r}: {error}")
    remedy = (code == errno.ENOENT and _usage_hint(command[0])) or _REMEDIES.get(code, "")
    return TachoError(f"cannot start {command[0]!r}: {os.strerror(code)}. {remedy}".strip())


def _usage_hint(program: str) -> str | None:
    """Advice for a program name that looks like a common mistake."""
    if program.endswith((".yaml", ".yml")):
        return f"For a job file, write `tacho run -f {program}`."
    if "/" not in program and os.path.isfile(program):
        return f"Write ./{program}, or put its interpreter before it."
    if "=" in program and program.partition("=")[0].isidentifier():
        return "No shell reads the command: set a variable with --env, before the `--`."
    if " " in program and not os.path.exists(program):
        return "No shell reads the command: leave out the quotes, or put `sh -c` before them."
    return None


def raise_signal(number: int) -> None:
    """Delivers to this process one of the signals that it keeps blocked."""
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def die_of(number: int) -> None:
    """Ends this process by a signal, without a core dump, which would overwrite the job's."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    raise_signal(number)


def fork_helper(work: Callable[[], None]) -> int:
    """Runs `work` in a child, and returns its pid.

    A fork shares our pages and needs no start-up. Its signals stay blocked, like ours.
    """
    gc.freeze()  # or a collection on either side would copy the pages of every older object
    pid = os.fork()
    if pid == 0:
        try:
            work()
            os._exit(0)
        except Exception as error:
            warn(f"a helper process failed ({error!r}); the job goes on")
        finally:
            os._exit(1)
    return pid
