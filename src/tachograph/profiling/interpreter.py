"""Finds the Python that a process runs, in its virtual environment if it has one."""

from __future__ import annotations

import os
import re
import shutil
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tachograph.common.errors import TachoError
from tachograph.system import procfs, py_spy

_AT_EXECFN, _PATH_MAX = 31, 4096
_DECIDING_IMPORTS = (
    "HOME",
    "LD_LIBRARY_PATH",
    "PYTHONHOME",
    "PYTHONNOUSERSITE",
    "PYTHONPATH",
    "PYTHONUSERBASE",
)


class Interpreter(NamedTuple):
    """A Python that can be run from here."""

    path: str
    env: dict[str, str]  # under which it imports what the process would


def interpreter_of(pid: int) -> Interpreter:
    if not py_spy.runs_python(pid):
        raise TachoError(f"process {pid} is not Python: choose one that is, with --pid or --name")
    entries = (entry.partition("=") for entry in _words(pid, "environ"))
    theirs = {name: value for name, _, value in entries}
    env = {name: theirs[name] for name in _DECIDING_IMPORTS if name in theirs}
    if "PYTHONPATH" in env:
        cwd = os.readlink(f"/proc/{pid}/cwd")
        env["PYTHONPATH"] = ":".join(os.path.join(cwd, part) for part in env["PYTHONPATH"].split(":"))
    for path in _candidates(pid, theirs):
        with suppress(OSError):
            if os.path.basename(path).startswith("python") and os.path.samefile(path, f"/proc/{pid}/exe"):
                return Interpreter(path, env | {"PATH": os.environ.get("PATH", os.defpath)})
    raise TachoError(
        f"the program of process {pid}, {os.readlink(f'/proc/{pid}/exe')}, is not a Python that can be run "
        "from here. If it is in a container, run tacho inside it."
    )


def _candidates(pid: int, env: dict[str, str]) -> Iterator[str]:
    """Paths that may be its Python, best first. /proc/PID/exe has left any virtual environment behind."""
    cwd = os.readlink(f"/proc/{pid}/cwd")
    for name in (_executed(pid), _words(pid, "cmdline")[0]):
        found = name if "/" in name else shutil.which(name, path=env.get("PATH", ""))
        if found:
            yield os.path.normpath(os.path.join(cwd, found))
    maps = os.fsdecode(procfs.read(f"/proc/{pid}/maps"))
    for prefix in dict.fromkeys(re.findall(r" (/.*?)/lib(?:64)?/python3[\w.]+/site-packages/", maps)):
        yield f"{prefix}/bin/python"
    if "VIRTUAL_ENV" in env:
        yield f"{env['VIRTUAL_ENV']}/bin/python"
    yield os.readlink(f"/proc/{pid}/exe")


def _executed(pid: int) -> str:
    """The path that was given to exec. It outlasts a new title, such as Ray gives its workers."""
    with suppress(OSError, KeyError, struct.error), open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        address = dict(struct.iter_unpack("2L", procfs.read(f"/proc/{pid}/auxv")))[_AT_EXECFN]
        return os.fsdecode(os.pread(memory.fileno(), _PATH_MAX, address).partition(b"\0")[0])
    return ""


def _words(pid: int, name: str) -> list[str]:
    return os.fsdecode(procfs.read(f"/proc/{pid}/{name}")).split("\0")
