"""Tachograph's own messages. They go to stderr, and writing one never raises."""

from __future__ import annotations

import mmap
import os
from contextlib import suppress

_PREFIX = b"tacho: "
_COPIES, _COPY_BYTES = 16, 2048

_destination = 2
_copies: mmap.mmap | None = None  # the latest messages, each padded with zeros; then the next one's index


def warn(text: str) -> None:
    try:
        encoded = os.fsencode(text)
    except UnicodeEncodeError:
        encoded = text.encode("ascii", "backslashreplace")
    line = _PREFIX + encoded + b"\n"
    if _copies is not None:
        start, _copies[-1] = _copies[-1] * _COPY_BYTES, (_copies[-1] + 1) % _COPIES
        _copies[start : start + _COPY_BYTES] = line[:_COPY_BYTES].ljust(_COPY_BYTES, b"\0")
    move_to_the_end()
    with suppress(OSError):
        os.write(_destination, line)


def move_to_the_end() -> None:
    """Spares what the job has added to a file through another descriptor, as with `>> /dev/stderr`."""
    with suppress(OSError):  # it is no file
        os.lseek(_destination, 0, os.SEEK_END)


def redirect(fd: int) -> None:
    """Sends later messages to this descriptor."""
    global _destination
    _destination = fd


def keep_copies() -> None:
    """Remembers the messages of this process and its later forks, for `without_own_messages`."""
    global _copies
    _copies = mmap.mmap(-1, _COPIES * _COPY_BYTES + 1)


def without_own_messages(data: bytes) -> bytes:
    """The job's part of what was read from a file that is our stderr too."""
    if _copies is not None and _PREFIX in data:
        for line in filter(None, _copies[:-1].split(b"\0")):
            data = data.replace(line, b"")
    return data
