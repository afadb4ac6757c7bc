"""Calls the stack reader in `native/`, and mirrors reader.h."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tachograph.heap import preload
from tachograph.heap.frames import unpack_frames
from tachograph.record import stacks
from tachograph.record.frames import Frame
from tachograph.record.stacks import Wait
from tachograph.stacks.interpreter import Interpreter

MAX_THREADS = 1024

_KINDS = (
    *(None, stacks.LOCK, stacks.GIL, stacks.PIPE_READ, stacks.PIPE_WRITE, stacks.SOCKET, stacks.POLL),
    *(stacks.CHILD, stacks.DISK, stacks.FILE_LOCK, stacks.TIMER, stacks.STOPPED, stacks.OTHER),
)
WAITS = {
    code + flag: Wait(kind, has_timeout=has_timeout) if kind else None
    for code, kind in enumerate(_KINDS)
    for flag, has_timeout in ((0, None), (16, True), (32, False))
}
_ROW, _DEFINITION = struct.Struct("<6Q"), struct.Struct("<Q2I")
_MAX_ROWS, _MAX_DEFINITIONS_BYTES = 2 * MAX_THREADS, 128 << 10


class Target(ctypes.Structure):
    """A thread that is being followed. `thread_state` and `ticks_apart` may be changed."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            *("number", "image", "pid", "tid", "memory", "keeps_files_open"),
            *Interpreter._fields,
            *("thread_state", "ticks_apart"),
        )
    )


class _Output(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in ("rows", "row_count", "max_rows", "definitions", "size", "max_size")
    )


class FrameDefined(NamedTuple):
    key: int
    frame: Frame
    pid: int  # of the process in which it was first seen


class StackDefined(NamedTuple):
    key: int
    frames: Sequence[int]  # their keys, with 0 for frames that were left out


class Reader:
    """The library has one set of tables, so a process has one of these, in one thread."""

    def __init__(self) -> None:
        self._library = library = ctypes.CDLL(preload.install_library("reader", "libtacho-stacks-"))
        library.reader_knows.restype = ctypes.c_bool
        library.reader_follow.restype = ctypes.POINTER(Target)
        library.reader_sample.restype = ctypes.c_uint64
        library.reader_sample.argtypes = (
            ctypes.c_void_p,
            *[ctypes.c_uint64] * 3,
            ctypes.c_int,
            ctypes.c_void_p,
        )
        # Not zeroed, so that only the pages which are used take memory.
        library.malloc.restype = ctypes.c_uint64
        rows, definitions = library.malloc(_ROW.size * _MAX_ROWS), library.malloc(_MAX_DEFINITIONS_BYTES)
        if not (rows and definitions):
            raise MemoryError
        self._output = _Output(rows, 0, _MAX_ROWS, definitions, 0, _MAX_DEFINITIONS_BYTES)
        self._followed: set[int] = set()
        self._array: Any = None
        self.forget()

    @property
    def thread_count(self) -> int:
        return len(self._followed)

    def knows(self, interpreter: Interpreter) -> bool:
        return bool(self._library.reader_knows(interpreter.minor, interpreter.code_size))

    def follow(self, target: Target) -> Target:
        """Returns the library's own copy."""
        own: Target = self._library.reader_follow(ctypes.byref(target)).contents
        self._followed.add(ctypes.addressof(own))
        self._array = None
        return own

    def drop(self, target: Target) -> None:
        self._followed.remove(ctypes.addressof(target))
        self._array = None
        self._library.reader_drop(ctypes.byref(target))

    def forget(self) -> None:
        """Has every frame and stack defined again when it is next seen."""
        self._library.reader_forget()

    def sample(self, duration_ms: int, tick_ms: int, stop: int) -> int:
        """Samples for about that long, or until `stop` is readable. Returns the uptime then, in ms."""
        if self._array is None:
            self._array = (ctypes.c_void_p * len(self._followed))(*self._followed)
        arguments = self._array, len(self._followed), duration_ms, tick_ms, stop, ctypes.byref(self._output)
        return int(self._library.reader_sample(*arguments))

    def rows(self) -> Iterator[tuple[int, ...]]:
        """Of the last batch: each thread's number, its stack's key, a code of `WAITS`, state, ms, uptime."""
        return _ROW.iter_unpack(ctypes.string_at(self._output.rows, self._output.row_count * _ROW.size))

    def definitions(self) -> Iterator[FrameDefined | StackDefined]:
        content, at = ctypes.string_at(self._output.definitions, self._output.size), 0
        while at < len(content):
            key, size, pid = _DEFINITION.unpack_from(content, at)
            at += _DEFINITION.size + size
            body = content[at - size : at]
            if pid:
                yield FrameDefined(key, next(unpack_frames(body)), pid)
            else:
                yield StackDefined(key, memoryview(body).cast("Q").tolist())
