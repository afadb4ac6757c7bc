"""Runs a program as it is or under tacho, and returns all that its caller can see of it."""

import fcntl
import os
import signal
import subprocess
import termios
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.helpers.command import until

DESTINATIONS = ["file", "pipe", "terminal"]

# A worker that lives until the harness has counted it, and then shows that it still can work and print.
WORKER = """
touch started.$$
until [ -e finish ]; do sleep 0.05; done
echo survived >> survivors
echo late
"""
# Both give the program a group that no other test is in.
CALLERS = {"leader": [], "script": ["sh", "-c", '"$@" 2>&3 3>&-; exit', "-"]}


class Program(NamedTuple):
    """A command, with what it does without tacho. A test checks that too, so that no case goes stale."""

    command: list[str]
    status: int = 0
    survivors: int = 0
    send: tuple | None = None  # a function such as os.killpg and a signal, for once it has made `ready`
    setup: str = ""  # shell code for its caller
    stdin: bytes = b""
    callers: tuple = ("leader",)
    destinations: tuple = tuple(DESTINATIONS)


class Outcome(NamedTuple):
    stdout: bytes
    stderr: bytes
    status: int  # as a shell gives it
    survivors: int


class Destination:
    """A file, a pipe or a terminal, and what has arrived there."""

    def __init__(self, kind, path):
        self._path, self._reader = path, None
        if kind == "file":
            self.fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        else:
            source, self.fd = os.pipe() if kind == "pipe" else os.openpty()
            self._reader = threading.Thread(target=self._copy, args=(source,), daemon=True)
            self._reader.start()

    def _copy(self, source):
        with open(self._path, "wb") as copy, suppress(OSError):  # a terminal ends with EIO
            while data := os.read(source, 65536):
                copy.write(data)
        os.close(source)

    def content(self):
        os.close(self.fd)
        if self._reader:
            self._reader.join(60)
            assert not self._reader.is_alive(), "something still holds the output open"
        return self._path.read_bytes()


def processes_in(folder):
    """The command lines of the live processes that work in the folder, by pid."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink() == folder:
                found[int(process.name)] = (process / "cmdline").read_bytes().split(b"\0")
    return found


def observe(program, prefix, kind, caller, folder, env):
    """`prefix` is what stands before the command: nothing, or `tacho run --`."""
    folder.mkdir()
    (folder / "worker").write_text(WORKER)
    (folder / "stdin").write_bytes(program.stdin)
    stdout, stderr = Destination(kind, folder / "stdout"), Destination(kind, folder / "stderr")
    # The script's own stderr is set aside, since shells word a child's death in their own ways.
    aside = " 3>&2 2>/dev/null" if caller == "script" else ""
    setup = ["bash", "-c", f'{program.setup}\nexec "$@" < stdin{aside}', "-"]
    process = subprocess.Popen(
        [*setup, *CALLERS[caller], *prefix, *program.command],
        cwd=folder,
        env=env,
        stdout=stdout.fd,
        stderr=stderr.fd,
        start_new_session=True,
        preexec_fn=(lambda: fcntl.ioctl(1, termios.TIOCSCTTY)) if kind == "terminal" else None,
    )
    try:
        if program.send:
            until((folder / "ready").exists, 60)
            send, number = program.send
            send(process.pid, number)
        status = process.wait(40)
        survivors = _let_survivors_finish(program, folder)
    finally:
        for pid in processes_in(folder):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()
    return Outcome(stdout.content(), stderr.content(), status if status >= 0 else 128 - status, survivors)


def _let_survivors_finish(program, folder):
    def workers():
        return sum((folder / f"started.{pid}").exists() for pid in processes_in(folder))

    with suppress(AssertionError):  # one too many shows in the outcome
        until(lambda: workers() <= program.survivors, 15)
    (folder / "finish").touch()
    until(lambda: not processes_in(folder), 60)  # tacho's own processes too
    return len((folder / "survivors").read_text().split()) if (folder / "survivors").exists() else 0
