"""Runs `memray attach`, once each of its preconditions is known to hold.

It is the process's own memray that is run: the library that it injects must match that Python.
"""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.common.units import MIB, format_size
from tachograph.profiling import tracing
from tachograph.profiling.interpreter import Interpreter, interpreter_of
from tachograph.system import cgroups, procfs
from tachograph.system.cgroup_reader import CgroupReader

_MIN_FREE_BYTES, _MIN_FREE_PIDS = 64 * MIB, 4  # what memray adds to the process
_WAKING_SECONDS, _ATTACHING_SECONDS, _RELEASING_SECONDS = 3, 45, 30
_AWAKE_POLL_SECONDS, _CONNECT_SECONDS = 0.02, 2
_CALM_POLLS, _CALM_POLL_SECONDS = 10, 0.1  # a debugger that lets it run for this long is only waiting
_MAX_ERROR_CHARACTERS = 400  # of the end of a program's output
_INQUIRY = "import memray, sys; print(hasattr(sys, 'remote_exec'))"


class Memray:
    """The memray of one process. Making one checks the preconditions, and leaves the process untouched."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        tracing.require_permission(pid)
        self.python = interpreter_of(pid)
        self._method = _method(pid, self.python)
        for check in (_require_loopback, _require_untraced, _require_room, _require_awake):
            check(pid)

    def attach(self, capture: Path, seconds: int, native: bool) -> None:
        """Starts tracing. The process stops by itself, so nothing is left running if tacho is killed."""
        flags = ["-o", str(capture), "--duration", str(seconds), "--no-compress", "--trace-python-allocators"]
        if native:
            flags.append("--native")
        self._inject("attach", *flags)

    def detach(self) -> None:
        self._inject("detach")

    def _inject(self, *arguments: str) -> None:
        command = [self.python.path, "-m", "memray", *arguments, "--method", self._method, str(self.pid)]
        # A debugger that is killed leaves its breakpoints behind, and they kill the process. So it gets a
        # session of its own, an output that cannot break, and no signal but the one that makes it let go.
        with _ctrl_c_deferred(), tempfile.TemporaryFile("w+", errors="replace") as output:
            child = subprocess.Popen(
                command,
                env=self.python.env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                failed = child.wait(_ATTACHING_SECONDS)
            except subprocess.TimeoutExpired:
                raise TachoError(self._release(child)) from None
            if failed:
                output.seek(0)
                raise TachoError(f"`{shlex.join(command)}` failed: {_ending_of(output.read())}")

    def _release(self, child: subprocess.Popen[bytes]) -> str:
        with suppress(OSError, subprocess.TimeoutExpired):
            if self._method == "gdb" and (gdb := self._waiting_debugger(child)):
                os.kill(gdb, signal.SIGINT)
                child.wait(_RELEASING_SECONDS)
        outcome = f"memray did not get into process {self.pid} in {_ATTACHING_SECONDS} s"
        if child.poll() is None:
            return f"{outcome}. It waits until that runs Python: killing its debugger would kill the process."
        return f"{outcome}: try again when it is busy, or see where it waits with `tacho stacks`"

    def _waiting_debugger(self, child: subprocess.Popen[bytes]) -> int | None:
        """The debugger's pid, once it only waits for a breakpoint, and no longer calls into the process."""
        deadline, calm_polls = time.monotonic() + _RELEASING_SECONDS, 0
        while child.poll() is None and time.monotonic() < deadline:
            status = tracing.status_of(self.pid)
            # gdb interrupts the process with a SIGINT, which it can take back only if that is not blocked.
            if not status or int(status["SigBlk"], 16) >> signal.SIGINT - 1 & 1:
                return None
            debugger = int(status["TracerPid"])
            is_ours = debugger and os.getsid(debugger) == child.pid
            calm_polls = calm_polls + 1 if is_ours and not status["State"].startswith("t") else 0
            if calm_polls == _CALM_POLLS:
                return debugger
            time.sleep(_CALM_POLL_SECONDS)
        return None


def _ending_of(output: str) -> str:
    return " ".join(output[-_MAX_ERROR_CHARACTERS:].split())


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    pressed = []
    try:
        before = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    except ValueError:  # only the main thread is interrupted
        yield
        return
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
    if pressed:
        signal.raise_signal(signal.SIGINT)


def _method(pid: int, python: Interpreter) -> str:
    answer = subprocess.run(
        [python.path, "-c", _INQUIRY],
        env=python.env,
        cwd="/",
        capture_output=True,
        text=True,
        errors="replace",
    )
    if answer.returncode:
        reason = answer.stderr.strip().rpartition("\n")[2]
        raise TachoError(
            f"--exact needs memray in the Python of process {pid} ({reason}): "
            f"install it with `{shlex.quote(python.path)} -m pip install memray`"
        )
    # For remote_exec, memray leaves a script where only our own user can read it.
    if answer.stdout.split()[-1:] == ["True"] and tracing.owner_of(pid)[0] == os.geteuid():
        return "sys.remote_exec"
    debugger = next(filter(shutil.which, ("gdb", "lldb")), None)
    if debugger is None:
        raise TachoError(f"--exact needs gdb or lldb to get into process {pid}: `apt install gdb`, for one")
    if debugger == "gdb":
        _try_gdb()
    return debugger


def _try_gdb() -> None:
    """Tries gdb on a process that does not matter, since one that fails within a call can break it."""
    steps = ("set breakpoint pending on", "break exit", "run", "call (int)getpid()")
    command = [
        "gdb",
        "-batch",
        "-nx",
        "-iex=set auto-load off",
        *(f"-ex={step}" for step in steps),
        "/bin/true",
    ]
    env = {"PATH": os.environ.get("PATH", os.defpath)}
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        reason = _ending_of(done.stderr.decode(errors="replace"))
        raise TachoError(
            f"gdb cannot call a function in another process here ({reason}): install a newer gdb, or in a "
            "container allow ptrace with `--cap-add SYS_PTRACE`"
        )


def _require_loopback(pid: int) -> None:
    if not os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net"):
        raise TachoError(
            f"process {pid} is in another network namespace, and memray talks to it over loopback: "
            f"put `nsenter --net --target {pid}` before this command"
        )
    try:
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname(), timeout=_CONNECT_SECONDS).close()
    except OSError:
        raise TachoError("memray needs loopback, which is down: `ip link set lo up`") from None


def _require_untraced(pid: int) -> None:
    status = tracing.status_of(pid)
    if tracer := int(status.get("TracerPid", 0)):
        raise TachoError(f"process {pid} is being traced by process {tracer}: detach that first")
    if status.get("State", "").startswith("T"):
        raise TachoError(f"process {pid} is suspended: resume it first")


def _require_room(pid: int) -> None:
    limits = CgroupReader(cgroups.locate(pid)).read()
    if limits.memory_max is not None:
        room = max(0, limits.memory_max - (limits.memory_held or 0))  # at the most
        if room < _MIN_FREE_BYTES:
            raise TachoError(
                f"process {pid} is {format_size(room)} from its memory limit, and memray could take it over: "
                "use --duration without --exact"
            )
    if limits.pids_max is not None and limits.pids_max - (limits.pids_current or 0) < _MIN_FREE_PIDS:
        raise TachoError(
            f"process {pid} is near its limit on threads, and memray starts some: "
            "use --duration without --exact"
        )


def _require_awake(pid: int) -> None:
    def activity() -> object:
        stat, switches = procfs.stat_of(pid), []
        with suppress(OSError):
            threads = os.listdir(f"/proc/{pid}/task")
            switches = [
                tracing.status_of(f"{pid}/task/{tid}").get("voluntary_ctxt_switches") for tid in threads
            ]
        return stat and stat.cpu_ms, switches

    before, deadline = activity(), time.monotonic() + _WAKING_SECONDS
    while activity() == before:
        if time.monotonic() > deadline:
            raise TachoError(
                f"process {pid} has slept for {_WAKING_SECONDS} s, and memray can enter only one that runs: "
                f"`tacho stacks --pid {pid}` shows where it waits"
            )
        time.sleep(_AWAKE_POLL_SECONDS)
