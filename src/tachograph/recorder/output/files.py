"""Reads behind a job that writes its output to a file of its own."""

from __future__ import annotations

import os
from contextlib import suppress

from tachograph.common import log
from tachograph.record import machine, output
from tachograph.recorder.output.channel import CHUNK_BYTES
from tachograph.recorder.output.log import OutputLog
from tachograph.system import procfs

_KEPT_HEAD_BYTES = output.HEAD_SEGMENTS * output.SEGMENT_BYTES
_KEPT_TAIL_BYTES = output.TAIL_SEGMENTS * output.SEGMENT_BYTES
_COMPARED_BYTES = 256
_HELPER_NAMES = (b"job-output", b"tacho-")


class OutputFile:
    """A regular file that is the job's stdout or stderr. Make it before the job starts."""

    def __init__(self, stream: int) -> None:
        self.stream = stream
        self.path = os.readlink(f"/proc/self/fd/{stream}")
        self._offset = os.fstat(stream).st_size
        self._fd: int | None = None
        self._last_read = b""
        self.copied = 0

    def open(self) -> None:
        # Anew, since the job's descriptor cannot read, and its position is the job's.
        self._fd = os.open(f"/proc/self/fd/{self.stream}", os.O_RDONLY)
        known = min(self._offset, _COMPARED_BYTES)
        self._last_read = os.pread(self._fd, known, self._offset - known)

    def copy_news(self, destination: OutputLog) -> None:
        """Logs what has been written since the last call."""
        assert self._fd is not None
        end = None
        while data := self._read(self._fd):
            self.copied += len(data)
            if jobs_own := log.without_own_messages(data):
                destination.append(self.stream, jobs_own, machine.uptime())
            if len(data) < CHUNK_BYTES:
                return
            # Only now, because on NFS asking for the size flushes the job's writes.
            end = end or os.fstat(self._fd).st_size
            if self._offset >= end:
                return
            if self.copied >= _KEPT_HEAD_BYTES and end - self._offset > _KEPT_TAIL_BYTES:
                destination.skip(end - _KEPT_TAIL_BYTES - self._offset)  # the log would drop it anyway
                self._offset, self._last_read = end - _KEPT_TAIL_BYTES, b""

    def other_writers(self, supervisor: int) -> list[int]:
        """Processes outside the run that have this file as their output.

        Those that started the run are left out, since they are waiting for it, and so are other recorders.
        """
        found, ancestors = [], _lineage(supervisor)
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with suppress(OSError):
                if any(os.readlink(f"/proc/{pid}/fd/{stream}") == self.path for stream in (1, 2)):
                    found += [] if procfs.of_process(pid, "comm").startswith(_HELPER_NAMES) else [pid]
        return [pid for pid in found if pid not in ancestors and supervisor not in _lineage(pid)]

    def _read(self, fd: int) -> bytes:
        known = len(self._last_read)
        data = os.pread(fd, known + CHUNK_BYTES, self._offset - known)
        if data.startswith(self._last_read):
            data = data[known:]
            self._offset += len(data)
        else:
            self._last_read, data = b"", self._read_from_the_top(fd)
        self._last_read = (self._last_read + data[-_COMPARED_BYTES:])[-_COMPARED_BYTES:]
        return data

    def _read_from_the_top(self, fd: int) -> bytes:
        """Starts again in a file that was truncated, as by logrotate or by `echo > /dev/stdout`."""
        try:
            # A writer that kept its position has left a hole before it.
            start = os.lseek(fd, 0, os.SEEK_DATA)
        except OSError:  # nothing is there yet
            self._offset, self._last_read = 0, b""
            return b""
        data = os.pread(fd, CHUNK_BYTES, start)
        self._offset = start + len(data)
        return data.lstrip(b"\0")


def _lineage(pid: int) -> set[int]:
    """A process and its ancestors."""
    pids = set()
    while pid not in pids and (stat := procfs.stat_of(pid)):
        pids.add(pid)
        pid = stat.parent
    return pids
