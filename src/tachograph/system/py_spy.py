"""Reads a process's Python stacks through py-spy, which never pauses it."""

from __future__ import annotations

import json
import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress
from typing import Any

from tachograph.common.units import MIB
from tachograph.system import procfs

# As in the `stacks` event: a name, and frames of [file, line, function], innermost first.
Thread = dict[str, Any]

MAX_MEMORY_BYTES = 48 * MIB
_MAX_OUTPUT_BYTES = 2 * MIB
_MAX_NAME_CHARACTERS = 300
_READ_BYTES = 65536
_REAPING_SECONDS, _POLL_SECONDS = 0.2, 0.002


class Unreadable(Exception):
    """A process's stacks could not be read. The message says why."""


def find(path: str) -> str | None:
    """The path of py-spy, beside this Python or on `path`.

    Relative folders are left out, since the job may have changed its working folder.
    """
    folders = [os.path.dirname(sys.executable), *path.split(os.pathsep)]
    programs = (os.path.join(folder, "py-spy") for folder in folders if os.path.isabs(folder))
    return next((found for found in programs if os.path.isfile(found) and os.access(found, os.X_OK)), None)


def runs_python(pid: int) -> bool:
    """Whether the process is a Python. Raises OSError if it has ended or may not be looked at."""
    if os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python"):
        return True
    with open(f"/proc/{pid}/maps", "rb") as maps:
        return any(b"/libpython" in line for line in maps)


def dump(program: str, pid: int, seconds: float) -> list[Thread]:
    """The threads that run Python code, the main one first."""
    output = _output_of([program, "dump", "--nonblocking", "--json", "--pid", str(pid)], seconds)
    try:
        # Warnings may come before the list.
        traces = json.loads(output[output.find(b"\n[") + 1 :])
        traces.sort(key=lambda trace: (trace["thread_name"] != "MainThread", trace["os_thread_id"] or 0))
        return [_thread(trace) for trace in traces if trace["frames"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        errors = [line for line in output.decode(errors="replace").splitlines() if line.strip()]
        raise Unreadable(errors[0][:_MAX_NAME_CHARACTERS] if errors else "py-spy said nothing") from None


def _thread(trace: dict[str, Any]) -> Thread:
    frames = [
        [
            frame["filename"][-_MAX_NAME_CHARACTERS:],
            frame["line"] or None,
            frame["name"][:_MAX_NAME_CHARACTERS],
        ]
        for frame in trace["frames"]
    ]
    return {"name": trace["thread_name"] and trace["thread_name"][:_MAX_NAME_CHARACTERS], "frames": frames}


def _output_of(command: list[str], seconds: float) -> bytes:
    """The command's stdout and stderr. `subprocess.run` would not cap them, and waits for good."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("LD_PRELOAD", "RUST_"))}
    source, sink = os.pipe()
    try:
        try:
            streams = [(os.POSIX_SPAWN_DUP2, sink, 1), (os.POSIX_SPAWN_DUP2, sink, 2)]
            child = os.posix_spawn(command[0], command, env, file_actions=streams, setsigmask=())
        except OSError as error:
            raise Unreadable(f"cannot start {command[0]}: {error.strerror}") from None
        finally:
            os.close(sink)
        try:
            _limit_resources(child)
            return _read_all(source, time.monotonic() + seconds)
        finally:
            _end(child)
    finally:
        os.close(source)


def _limit_resources(child: int) -> None:
    """Caps py-spy's memory and makes it the OOM killer's first choice, as it may share the job's limit."""
    with suppress(OSError, ValueError):
        procfs.write(f"/proc/{child}/oom_score_adj", "1000")
    with suppress(OSError, ValueError):
        resource.prlimit(child, resource.RLIMIT_CORE, (0, 0))
        resource.prlimit(child, resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))


def _read_all(source: int, deadline: float) -> bytes:
    output, waiting = bytearray(), select.poll()
    waiting.register(source, select.POLLIN)
    while waiting.poll(max(0.0, deadline - time.monotonic()) * 1000):
        chunk = os.read(source, _READ_BYTES)
        if not chunk:
            return bytes(output)
        output += chunk
        if len(output) > _MAX_OUTPUT_BYTES:
            raise Unreadable("its stacks are too many or too deep")
    raise Unreadable("py-spy did not answer in time")


def _end(child: int) -> None:
    """Kills py-spy and waits briefly: it can be stuck on the same lock in the kernel as its subject."""
    deadline = time.monotonic() + _REAPING_SECONDS
    with suppress(OSError):
        os.kill(child, signal.SIGKILL)
        while not os.waitpid(child, os.WNOHANG)[0] and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
