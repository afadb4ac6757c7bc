"""The details of a long wait: which pipe, lock or child it is, and who is at the other end."""

from __future__ import annotations

import os
import re
import stat
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress

from tachograph.common.token_bucket import TokenBucket
from tachograph.record import stacks
from tachograph.record.stacks import Wait
from tachograph.stacks.interpreter import Memory
from tachograph.system import procfs

_POLLS = {"x86_64": (7, 271), "aarch64": (73,)}  # the numbers of poll and ppoll
_WAIT4 = {"x86_64": 61, "aarch64": 260}
# read, write, pread64, pwrite64, readv, writev, fsync and fdatasync
_ON_A_FILE = {"x86_64": (0, 1, 17, 18, 19, 20, 74, 75), "aarch64": (63, 64, 67, 68, 65, 66, 82, 83)}
_POLLED = struct.Struct("<ih2x")
_POLL_OUT = 4
_MAX_PEERS, _MAX_DESCRIPTORS = 8, 2000
# Of descriptors. Each takes a few microseconds, and every process of the job has to be searched.
_READS_PER_SECOND, _MAX_READS = 30, 20_000
_FRESH_SECONDS = 20


class WaitDetails:
    """Looks into system calls that threads have been in for a while."""

    def __init__(self, pids: Callable[[], Iterable[int]]) -> None:
        self._pids = pids
        self._reads = TokenBucket(_READS_PER_SECOND, _MAX_READS)
        self._ends: dict[tuple[str, bool], list[int]] = {}  # by the pipe, and whether it is the writing end
        self._searched_at = -float("inf")

    def of(self, wait: Wait, pid: int, tid: int, memory: Memory | None, now: float) -> Wait:
        thread = procfs.parse_stat(procfs.of_process(pid, f"task/{tid}/stat"))
        if thread and thread.state in b"Tt":
            return Wait(stacks.STOPPED)
        words = procfs.of_process(pid, f"task/{tid}/syscall").split()
        if len(words) < 7:
            return wait
        number, (first, second) = int(words[0]), (int(word, 16) for word in words[1:3])
        machine = os.uname().machine
        with suppress(OSError):
            if wait.kind == stacks.LOCK:
                return wait._replace(on=hex(first))
            if wait.kind == stacks.CHILD:
                child = first if number == _WAIT4[machine] else second
                return wait._replace(peers=(child,) if 0 < child < 1 << 22 else ())
            if wait.kind == stacks.FILE_LOCK:
                return wait._replace(on=_path(pid, first), peers=_lock_holders(pid))
            if wait.kind in (stacks.PIPE_READ, stacks.PIPE_WRITE):
                return self._on_pipe(wait, _path(pid, first), wait.kind == stacks.PIPE_READ, now)
            if wait.kind == stacks.POLL and number in _POLLS[machine] and second == 1 and memory:
                fd, events = _POLLED.unpack(memory.read(first, _POLLED.size))
                return self._on_pipe(wait, _path(pid, fd), not events & _POLL_OUT, now)
            if wait.kind in (stacks.DISK, stacks.OTHER) and number in _ON_A_FILE[machine]:
                return wait._replace(on=_path(pid, first))
        return wait

    def _on_pipe(self, wait: Wait, name: str, is_reading: bool, now: float) -> Wait:
        if not name.startswith("pipe:"):
            return wait._replace(on=name)
        age = now - self._searched_at
        is_known = (name, not is_reading) in self._ends and age < _FRESH_SECONDS
        if not is_known and age > 0:
            if self._reads.left(now) <= 0:
                return wait._replace(on=name)
            self._search(now)
        return wait._replace(on=name, peers=tuple(self._ends.get((name, is_reading), ())[:_MAX_PEERS]))

    def _search(self, now: float) -> None:
        self._ends, self._searched_at = {}, now
        for pid in self._pids():
            with suppress(OSError):
                descriptors = os.listdir(f"/proc/{pid}/fd")[:_MAX_DESCRIPTORS]
                self._reads.spend(len(descriptors))
                for end in filter(None, (_pipe_end(f"/proc/{pid}/fd/{fd}") for fd in descriptors)):
                    if pid not in self._ends.setdefault(end, []):
                        self._ends[end].append(pid)


def _pipe_end(link: str) -> tuple[str, bool] | None:
    with suppress(OSError):
        if (name := os.readlink(link)).startswith("pipe:"):
            return name, bool(os.lstat(link).st_mode & stat.S_IWUSR)
    return None


def _path(pid: int, fd: int) -> str:
    return os.readlink(f"/proc/{pid}/fd/{fd}")


def _lock_holders(pid: int) -> tuple[int, ...]:
    """The kernel lists each lock's waiters after its holder, under one number."""
    locks = re.findall(rb"(?m)^(\d+): +(-> )?\w+ +\w+ +\w+ +(\d+) ", procfs.read("/proc/locks"))
    awaited = {number for number, is_waiter, owner in locks if is_waiter and int(owner) == pid}
    return tuple(int(owner) for number, is_waiter, owner in locks if number in awaited and not is_waiter)
