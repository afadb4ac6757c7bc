"""Reading the kernel's text files cheaply."""

from __future__ import annotations

import errno
import os
import re
from typing import NamedTuple

TICK_MS = 1000 // os.sysconf("SC_CLK_TCK")
PAGE = os.sysconf("SC_PAGE_SIZE")
ANCESTORS_ONLY = 1  # Yama's usual scope

_EXITING, _FORKED_WITHOUT_EXEC = 0x4, 0x40
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_READ_BYTES = 65536
_MAX_SHORT_FILE_BYTES = 8192
_MAX_FIELD_BYTES = 48  # a number, with the padding before it
_MIN_STAT_FIELDS = 50  # after the name, from Linux 3.5


def read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(fd, _READ_BYTES), b""))
    finally:
        os.close(fd)


def write(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)


class KernelFile:
    """A short file that is kept open, because opening costs more than reading. Absent reads as empty."""

    def __init__(self, path: str, keep_open: bool = True) -> None:
        self._path = path
        self._keep_open = keep_open
        self._fd: int | None = None
        self._is_absent = False

    def read(self) -> bytes:
        if self._is_absent:
            return b""
        try:
            if self._fd is None:
                self._fd = os.open(self._path, os.O_RDONLY)
            return os.pread(self._fd, _MAX_SHORT_FILE_BYTES, 0)
        except FileNotFoundError:
            self._is_absent = True
            return b""
        except OSError as error:
            if error.errno in _OUT_OF_RESOURCES:
                raise  # says nothing about the file, and must not read as a process that has ended
            return b""
        finally:
            if not self._keep_open:
                self.close()

    def number(self) -> int | None:
        text = self.read().strip()
        return int(text) if text.isdigit() else None

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


def of_process(pid: int, name: str) -> bytes:
    """The content of a short file in /proc/PID. Empty if the process is gone or hidden."""
    return KernelFile(f"/proc/{pid}/{name}", keep_open=False).read()


def field(text: bytes, label: bytes, unit: int = 1) -> int | None:
    """The number on the line that starts with `label`, which includes its colon or space."""
    start = 0 if text.startswith(label) else text.find(b"\n" + label) + 1 or -1
    if start < 0:
        return None
    start += len(label)
    return int(text[start : start + _MAX_FIELD_BYTES].split(None, 1)[0]) * unit


def stalled_usec(pressure: bytes) -> int | None:
    """The time for which some task has waited, from a pressure file."""
    total = pressure.partition(b"total=")[2]
    return int(total.split(None, 1)[0]) if total else None


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that we use."""

    name: str
    state: int
    parent: int
    cpu_ms: int
    reaped_cpu_ms: int
    threads: int
    start_ticks: int
    rss_pages: int
    minor_faults: int
    is_thread: bool
    flags: int
    wait_status: int | None

    @property
    def has_ended(self) -> bool:
        # A process whose first thread has exited shows as a zombie while its other threads run.
        return self.state in b"ZX" and self.threads <= 1

    @property
    def is_exiting(self) -> bool:
        return bool(self.flags & _EXITING)

    @property
    def is_plain_fork(self) -> bool:
        """Whether it was forked and has not called exec."""
        return bool(self.flags & _FORKED_WITHOUT_EXEC)


def parse_stat(text: bytes) -> Stat | None:
    head, _, tail = text.rpartition(b") ")
    fields = tail.split()
    if len(fields) < _MIN_STAT_FIELDS:
        return None
    return Stat(
        name=head.partition(b"(")[2].decode(errors="replace"),
        state=fields[0][0],
        parent=int(fields[1]),
        cpu_ms=(int(fields[11]) + int(fields[12])) * TICK_MS,
        reaped_cpu_ms=(int(fields[13]) + int(fields[14])) * TICK_MS,
        threads=int(fields[17]),
        start_ticks=int(fields[19]),
        rss_pages=int(fields[21]),
        minor_faults=int(fields[7]),
        is_thread=fields[35] == b"-1",
        flags=int(fields[6]),
        # Without the right to look, the status reads 0, and so does the wait channel.
        wait_status=int(fields[49]) if fields[49] != b"0" or fields[32] != b"0" else None,
    )


def stat_of(pid: int) -> Stat | None:
    return parse_stat(of_process(pid, "stat"))


def is_alive(pid: int, start_ticks: int | None) -> bool:
    """Whether the process is running. Its start time tells it from a later one with the same pid."""
    stat = stat_of(pid)
    return stat is not None and stat.start_ticks == start_ticks and not stat.has_ended


def has_signal(pid: int, label: bytes, number: int) -> bool:
    """Whether a set of signals in the process's status, such as `SigCgt:`, has this one."""
    mask = (of_process(pid, "status").partition(b"\n" + label)[2].split() or [b"0"])[0]
    return bool(int(mask, 16) >> number - 1 & 1)


def is_pending(pid: int, number: int) -> bool:
    return has_signal(pid, b"ShdPnd:", number)


def yama_scope() -> int:
    """Who may read another process's memory. At 0, as without Yama, any process of its user may."""
    return KernelFile("/proc/sys/kernel/yama/ptrace_scope", keep_open=False).number() or 0


def foreground_group(pid: int) -> int | None:
    """The process group that has the process's controlling terminal."""
    fields = of_process(pid, "stat").rpartition(b") ")[2].split()
    return int(fields[5]) if fields and int(fields[5]) > 0 else None


class MountEntry(NamedTuple):
    """One line of /proc/PID/mountinfo."""

    device: str
    root: str
    point: str
    writable: bool
    kind: str
    options: list[str]


def mounts(proc: str = "/proc/self") -> list[MountEntry]:
    found = []
    for line in os.fsdecode(read(f"{proc}/mountinfo")).split("\n")[:-1]:
        own, _, shared = line.partition(" - ")
        _, _, device, root, point, flags = own.split(" ")[:6]
        kind, _, options = shared.split(" ")[:3]
        found.append(
            MountEntry(device, _unescape(root), _unescape(point), "rw" in flags, kind, options.split(","))
        )
    return found


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path) if "\\" in path else path
