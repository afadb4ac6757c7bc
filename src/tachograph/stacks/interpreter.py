"""Finds CPython in another process, and lists its threads."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from tachograph.stacks import elf
from tachograph.system import procfs


class _Offsets(NamedTuple):
    first_interpreter: int
    next_interpreter: int
    first_thread: int
    next_thread: int
    pthread: int
    tid: int


# As tests/stacks/thread_offsets.c prints them. From 3.13 they move between patch releases, so these are the
# places at which the runtime lists them.
_OFFSETS = {
    10: _Offsets(32, 0, 8, 8, 176, 0),
    11: _Offsets(40, 0, 16, 8, 152, 160),
    12: _Offsets(40, 0, 72, 8, 136, 144),
    13: _Offsets(40, 64, 72, 168, 192, 200),
    14: _Offsets(40, 64, 72, 192, 216, 224),
    15: _Offsets(40, 64, 72, 192, 240, 248),
}
_LISTED_FROM = 13
_TID_IN_PTHREAD = {"x86_64": 0x2D0, "aarch64": 0xD0}  # glibc's
_TYPE_SIZE, _OBJECT_BYTES = 32, 16
_CANDIDATE = 0xC  # the release level before which layouts still move
_MAX_LISTED = 1024  # a list that is changing could be a circle
_SYMBOLS = ("_PyRuntime", "PyCode_Type", "PyUnicode_Type", "PyBaseObject_Type", "Py_Version", "Py_NewRef")
_FIRST_MAPPING = re.compile(rb"^(\w+)-\w+ \S+ 0+ (\S+ \d+) +(/.*)", re.MULTILINE)
_MAX_KNOWN_FILES = 256
_known_files: dict[bytes, dict[str, elf.Symbol]] = {}


class UnknownPython(Exception):
    """Its structures are not those of a version that we can read."""


class Interpreter(NamedTuple):
    """Where things are in a process, and in its forks. The fields are those of `struct target`."""

    minor: int = 0
    code_size: int = 0
    code_type: int = 0
    str_type: int = 0
    runtime: int = 0
    runtime_size: int = 0


class Memory:
    """A process's memory, up to its next exec. Opening it takes the right to trace the process."""

    def __init__(self, pid: int) -> None:
        self.fd = os.open(f"/proc/{pid}/mem", os.O_RDONLY)

    def read(self, address: int, size: int) -> bytes:
        data = os.pread(self.fd, size, address) if address < 1 << 62 else b""
        if len(data) < size:
            raise OSError("that memory is gone")
        return data

    def number(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def close(self) -> None:
        os.close(self.fd)


def python_symbols(pid: int) -> dict[str, elf.Symbol]:
    """CPython's symbols with their addresses, or none if the process has not loaded it."""
    program = os.readlink(b"/proc/%d/exe" % pid)
    for start, identity, path in _FIRST_MAPPING.findall(procfs.read(f"/proc/{pid}/maps")):
        if path != program and not os.path.basename(path).startswith(b"libpython"):
            continue
        if identity not in _known_files:
            if len(_known_files) >= _MAX_KNOWN_FILES:
                _known_files.clear()
            with open(b"/proc/%d/%s" % (pid, b"exe" if path == program else b"root" + path), "rb") as file:
                _known_files[identity] = elf.symbols(file, _SYMBOLS)
        if _known_files[identity].keys() >= set(_SYMBOLS[:4]):
            found = _known_files[identity].items()
            return {name: it._replace(offset=it.offset + int(start, 16)) for name, it in found}
    return {}


def interpreter_in(memory: Memory, symbols: dict[str, elf.Symbol]) -> Interpreter:
    runtime, code, text, base = (symbols[name].offset for name in _SYMBOLS[:4])
    minor = 10 if "Py_NewRef" in symbols else 0
    if "Py_Version" in symbols:
        level, _, minor, major = memory.read(symbols["Py_Version"].offset, 4)
        minor = minor if major == 3 and level >> 4 >= _CANDIDATE else 0
    # Free-threaded and reference-tracing builds have a longer object header.
    if minor not in _OFFSETS or memory.number(base + _TYPE_SIZE) != _OBJECT_BYTES:
        raise UnknownPython
    return Interpreter(
        minor, memory.number(code + _TYPE_SIZE), code, text, runtime, symbols["_PyRuntime"].size
    )


def thread_states(memory: Memory, interpreter: Interpreter, pid: int) -> dict[int, int]:
    """The address of each thread's state by its tid, oldest first."""
    offsets = _OFFSETS[interpreter.minor]
    if interpreter.minor >= _LISTED_FROM:
        offsets = _Offsets._make(memory.number(interpreter.runtime + place) for place in offsets)

    def chain(head: int, link: int) -> list[int]:
        found = [memory.number(head)]
        while found[-1] and len(found) < _MAX_LISTED:
            found.append(memory.number(found[-1] + link))
        return found[-2::-1]

    # The oldest is the main one. A subinterpreter's threads are seen where they entered it.
    main = chain(interpreter.runtime + offsets.first_interpreter, offsets.next_interpreter)[:1]
    states = chain(main[0] + offsets.first_thread, offsets.next_thread) if main else []
    tasks = set(map(int, os.listdir(f"/proc/{pid}/task")))
    found: dict[int, int] = {}
    for state in states:
        tid = memory.number(state + offsets.tid) if offsets.tid else 0
        # 3.10 keeps no tid, and early 3.11 keeps the parent's after a fork.
        if tid not in tasks and (pthread := memory.number(state + offsets.pthread)):
            tid = memory.number(pthread + _TID_IN_PTHREAD[os.uname().machine], 4)
        if tid in tasks:
            found.setdefault(tid, state)
    # In a pid namespace of its own, its ids are not ours.
    return found if pid in found or not states or states[0] in found.values() else {pid: states[0]}
