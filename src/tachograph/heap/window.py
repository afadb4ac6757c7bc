"""Watches a live process at a finer rate for a while, by writing to its heap file."""

from __future__ import annotations

import os
import struct
import time
from contextlib import suppress
from typing import NamedTuple

from tachograph.heap import layout
from tachograph.heap.file import Header, HeapFile, path_of
from tachograph.heap.model import Note, Site, merge
from tachograph.heap.preload import LIBRARY_PREFIX
from tachograph.heap.tables import Damaged
from tachograph.system import procfs, py_spy

_BYTES_PER_SAMPLE = 16 << 10
# The window is a lease that has to be renewed, so it closes by itself if its owner is killed.
_LEASE_SECONDS = 2.0
_RENEWAL_SECONDS = 0.25


class Window(NamedTuple):
    """What a process allocated while it was watched."""

    seconds: float  # less than was asked for if the process died
    alive: bool
    notes: tuple[Note, ...]
    allocated: tuple[Site, ...]  # everything allocated in the window, freed or not
    leaked: tuple[Site, ...]  # the part of it not freed by the window's end


def has_sampler(pid: int) -> bool:
    """Whether it is a Python with the sampler loaded. It has no heap file before its first sample."""
    with suppress(OSError):
        return py_spy.runs_python(pid) and f"/{LIBRARY_PREFIX}".encode() in procfs.read(f"/proc/{pid}/maps")
    return False


def watch(folder: str, pid: int, seconds: float) -> Window:
    """Samples the process finely for `seconds`. Raises OSError if it can't be watched."""
    waited = 0.0
    while not _is_ready(path_of(folder, pid)) and has_sampler(pid):
        pause = min(_RENEWAL_SECONDS, seconds - waited)
        time.sleep(pause)
        if (waited := waited + pause) >= seconds:
            return Window(seconds, True, (), (), ())
    seen = _watch_file(folder, pid, seconds - waited)
    return seen._replace(seconds=seen.seconds + waited)


def _is_ready(path: str) -> bool:
    try:
        with HeapFile(path, os.O_RDONLY) as file:
            return file.header() is not None
    except FileNotFoundError:
        return False
    except Damaged:
        return True


def _watch_file(folder: str, pid: int, seconds: float) -> Window:
    try:
        file = HeapFile(path_of(folder, pid), os.O_RDWR)
    except FileNotFoundError:
        raise ProcessLookupError(f"process {pid} is not a live Python process with a heap sampler") from None
    with file:
        try:
            window_id = _open(file, pid)
            elapsed = _hold(file, seconds)
            return _collect(file, window_id, elapsed)
        except Damaged:
            raise OSError(f"the heap file of process {pid} is damaged") from None


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _header(file: HeapFile) -> Header:
    header = file.header()
    if header is None:
        raise ProcessLookupError("the process's heap sampler is still starting; try again")
    return header


def _lease(file: HeapFile, until: float) -> None:
    os.pwrite(file.fd, struct.pack("<Q", int(until * 1e9)), layout.WINDOW_UNTIL_AT)


def _open(file: HeapFile, pid: int) -> int:
    header = _header(file)
    if not file.in_use():
        raise ProcessLookupError(f"process {pid} now runs a program that has no heap sampler")
    if header.window_until > _now() * 1e9:
        raise OSError(f"process {pid} is being profiled already; wait for that to end")
    window_id = header.window_id % 0xFFFFFFFF + 1
    os.pwrite(file.fd, struct.pack("<2I", _BYTES_PER_SAMPLE, window_id), layout.WINDOW_SETTINGS_AT)
    return window_id


def _hold(file: HeapFile, seconds: float) -> float:
    start = _now()
    try:
        while (left := start + seconds - _now()) > 0 and file.in_use():
            _lease(file, min(start + seconds, _now() + _LEASE_SECONDS))
            time.sleep(min(left, _RENEWAL_SECONDS))
    finally:
        _lease(file, 0)
    return min(seconds, _now() - start)


def _collect(file: HeapFile, window_id: int, seconds: float) -> Window:
    alive, header = file.in_use(), _header(file)
    allocated, leaked = [], []
    for slot, counters in file.counters(header)[1].items():
        origin = file.origin(slot, counters.serial)
        if origin is None or origin.window_id != window_id:
            continue
        if counters.total_bytes:
            allocated.append(origin.site(counters.total_bytes, counters.total_count, None, None))
        if counters.live_bytes:
            leaked.append(origin.site(counters.live_bytes, counters.live_count, None, file.newest(counters)))
    return Window(seconds, alive, header.notes(), merge(allocated), merge(leaked))
