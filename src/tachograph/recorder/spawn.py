"""Starts processes. The job gets the signal state and descriptors that tacho itself was given."""

from __future__ import annotations

import errno
import os
import signal
from collections.abc import Callable

from tachograph.common.errors import TachoError
from tachograph.common.log import warn

# Python ignores these in its own start-up, and we rely on that for our writes.
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}
WATCHED_SIGNALS = signal.valid_signals() - _IGNORED_BY_PYTHON - {signal.SIGKILL, signal.SIGSTOP}

_EXEC_FAILED = 127
_MAX_ERRNO_DIGITS = 16

_REMEDIES = {
    errno.ENOENT: "Check its spelling, your PATH, and the #! line of a script.",
    errno.EACCES: "Make it executable with chmod +x, or put its interpreter before it.",
    errno.ENOEXEC: "Give the script a #! line, or put its interpreter before it.",
    errno.EAGAIN: "A limit on processes has been reached: see `ulimit -u` and pids.max.",
}


class Interrupted(TachoError):
    """A signal came while the job was waiting for its GPUs."""

    def __init__(self, received: signal.struct_siginfo) -> None:
        name = signal.Signals(received.si_signo).name
        super().__init__(f"{name} ended the wait for a GPU, and the job never started")
        self.received = received


class Inheritance:
    """Takes over signals and the standard descriptors, and remembers how they were."""

    def __init__(self) -> None:
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED_SIGNALS)
        self._ignored_children = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN
        # Fill any that are closed, or our own files would take their numbers.
        self.closed_streams = []
        while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
            self.closed_streams.append(fd)
        os.close(fd)

    def spawn(
        self,
        command: list[str],
        env: dict[str, str],
        streams: dict[int, int],
        prepare: Callable[[], None] = lambda: None,
    ) -> int:
        """Returns the pid once the command is running. `streams` maps its descriptors to ours."""
        failure, report = os.pipe()
        try:
            pid = os.fork()
        except OSError as error:
            raise _cannot_start(command, error.errno or 0) from None
        if pid == 0:
            try:
                prepare()
                for stream, source in streams.items():
                    os.dup2(source, stream)
                self._restore_signals()
                os.execvpe(command[0], command, env)
            except OSError as error:
                os.write(report, b"%d" % (error.errno or 0))
            finally:
                os._exit(_EXEC_FAILED)
        os.close(report)
        code = os.read(failure, _MAX_ERRNO_DIGITS)
        os.close(failure)
        if code:
            os.waitpid(pid, 0)
            raise _cannot_start(command, int(code))
        return pid

    def _restore_signals(self) -> None:
        for number in _IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if self._ignored_children:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


def _cannot_start(command: list[str], code: int) -> TachoError:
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


def fork_helper(work: Callable[[], None]) -> int:
    """Runs `work` in a child, and returns its pid.

    A fork shares our pages and needs no start-up. Its signals stay blocked, like ours.
    """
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
