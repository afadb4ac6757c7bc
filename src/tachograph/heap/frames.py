"""Reads the frames that native/frames.c writes, as in the notes of crashes."""

from __future__ import annotations

import re
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

from tachograph.heap import layout
from tachograph.record.frames import Frame, Stack

_FRAME = re.compile(rb"(.{4})([^\0]*)\0([^\0]*)\0", re.DOTALL)
_NOTE = struct.Struct(layout.CRASH_NOTE)


class CrashNote(NamedTuple):
    """Where a process was when it got a signal that it could not survive."""

    pid: int
    signal: int
    library: str | None  # unknown unless the signal came straight from a fault
    stack: Stack


def unpack_frames(content: bytes) -> Iterator[Frame]:
    for line, file, function in _FRAME.findall(content):
        yield Frame(_text(file), int.from_bytes(line, "little") or None, _text(function))


def unpack_crashes(content: bytes) -> Iterator[CrashNote]:
    while len(content) >= _NOTE.size:
        size, pid, number = _NOTE.unpack_from(content)
        if not _NOTE.size < size <= len(content):
            return
        library, _, frames = content[_NOTE.size : size].partition(b"\0")
        yield CrashNote(pid, number, _text(library) or None, tuple(unpack_frames(frames)))
        content = content[size:]


def _text(content: bytes) -> str:
    return sys.intern(content.decode("utf-8", "surrogateescape"))
