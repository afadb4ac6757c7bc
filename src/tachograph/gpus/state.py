"""The folder in which all users keep their notes about GPUs, and reading it without trusting it.

The files lie directly in /var/tmp. A folder of ours would belong to whoever came first, who could shut
the others out; and /dev/shm is emptied at logout and hidden by --shm.
"""

from __future__ import annotations

import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import suppress

from tachograph.common.errors import TachoError

VARIABLE = "TACHO_GPU_STATE"

_PREFIX = "tacho-gpu-"
_MAX_TEXT_CHARACTERS = 200


def folder() -> str:
    return os.path.abspath(os.environ.get(VARIABLE) or "/var/tmp")


def create(suffix: str) -> tuple[str, int]:
    """A new file that all can read. Only such files are ever written, so a planted link leads nowhere."""
    path = os.path.join(folder(), f"{_PREFIX}{os.urandom(8).hex()}{suffix}")
    try:
        if not os.path.isdir(folder()):
            os.makedirs(folder(), exist_ok=True)
            os.chmod(folder(), 0o1777)
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o644)
    except OSError as error:
        raise unwritable(error) from None
    os.fchmod(fd, 0o644)  # whatever the umask
    return path, fd


def unwritable(error: OSError) -> TachoError:
    return TachoError(
        f"cannot note a GPU share in {folder()} ({error.strerror}): make room there, or set {VARIABLE}, "
        "for every user, to a folder with mode 1777"
    )


def files(suffix: str) -> Iterator[tuple[str, int, os.stat_result]]:
    """Each plain file's path, with a descriptor that is open until the next is asked for."""
    try:
        names = os.listdir(folder())
    except FileNotFoundError:
        return
    seen, base = set(), folder()
    for name in names:
        if name.startswith(_PREFIX) and name.endswith(suffix):
            path = f"{base}/{name}"
            try:
                fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            except OSError:
                continue
            try:
                status = os.fstat(fd)
                if stat.S_ISREG(status.st_mode) and status.st_ino not in seen:
                    seen.add(status.st_ino)
                    yield path, fd, status
            finally:
                os.close(fd)


def discard(path: str) -> None:
    """Deletes the file if we may. Another user's stays until that user next reads the folder."""
    with suppress(OSError):
        os.unlink(path)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def plain(text: str) -> str:
    """Another user's text, made safe for a terminal."""
    text = text[:_MAX_TEXT_CHARACTERS]
    return text if text.isprintable() else "".join(each if each.isprintable() else "?" for each in text)
