"""Copies files between two working folders, over the wire, in either direction."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from tachograph.common.errors import TachoError
from tachograph.targets.protocol.wire import CHUNK_BYTES, WireMessage


class FileEntry(NamedTuple):
    """A file, link or folder, as far as is needed to tell whether it has changed."""

    mode: int
    size: int
    modified: int  # nanoseconds

    @classmethod
    def of(cls, status: os.stat_result) -> FileEntry:
        if stat.S_ISDIR(status.st_mode):
            return cls(stat.S_IFDIR, 0, 0)
        return cls(status.st_mode, status.st_size, status.st_mtime_ns)

    @classmethod
    def at(cls, path: Path) -> FileEntry | None:
        try:
            return cls.of(path.lstat())
        except (FileNotFoundError, NotADirectoryError):
            return None

    @property
    def is_plain(self) -> bool:
        return stat.S_IFMT(self.mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)

    def apply_to(self, path: Path) -> None:
        """Gives a file its mode and time, or a link its time."""
        if not stat.S_ISLNK(self.mode):
            path.chmod(self.mode & 0o777)
        os.utime(path, ns=(self.modified, self.modified), follow_symlinks=False)


def checksum(path: Path) -> str:
    summed = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            summed.update(chunk)
    return summed.hexdigest()


def contents(top: Path, names: Iterable[str]) -> Iterator[WireMessage]:
    for name in names:
        with suppress(FileNotFoundError):  # a running job deletes its old checkpoints
            path = top / name
            entry = FileEntry.of(path.lstat())
            if stat.S_ISREG(entry.mode):
                with path.open("rb") as file:
                    while chunk := file.read(CHUNK_BYTES):
                        yield WireMessage({"part": name}, chunk)
            link = os.fsencode(os.readlink(path)) if stat.S_ISLNK(entry.mode) else b""
            yield WireMessage({"whole": name, "entry": entry}, link)


def receive(top: Path, messages: Iterable[WireMessage], rename: Callable[[str], str] = str) -> Iterator[str]:
    """Writes the files, and yields each name once it is whole. A file is replaced atomically."""
    draft: Path | None = None
    try:
        for fields, data in messages:
            name = fields.get("part") or fields["whole"]
            draft = draft or _inside(top, name).with_name(f".tacho-{os.urandom(6).hex()}")
            if "part" in fields:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
                    file.write(data)
            else:
                _complete(draft, _inside(top, rename(name)), FileEntry(*fields["entry"]), data)
                draft = None
                yield name
    finally:
        if draft:
            draft.unlink(missing_ok=True)


def _complete(draft: Path, path: Path, entry: FileEntry, link: bytes) -> None:
    if stat.S_ISDIR(entry.mode):
        path.mkdir(exist_ok=True)
        return
    if stat.S_ISLNK(entry.mode):
        os.symlink(os.fsdecode(link), draft)
    else:
        draft.touch()
    entry.apply_to(draft)
    draft.replace(path)


def _inside(top: Path, name: str) -> Path:
    if name.startswith("/") or ".." in name.split("/"):
        raise TachoError(f"refused {name!r}, which is outside the working folder")
    (top / name).parent.mkdir(parents=True, exist_ok=True)
    return top / name


def stays_behind(path: str) -> bool:
    """Whether it is never copied: git's own files, or a virtual environment, which is for one machine."""
    return os.path.basename(path) == ".git" or os.path.exists(f"{path}/pyvenv.cfg")


def is_under(name: str, outputs: Iterable[str]) -> bool:
    """Whether a name is in one of the `outputs`: paths in which *, ? and ** match as in a shell."""
    return any(output == "." or _starts_with(name.split("/"), output.split("/")) for output in outputs)


def _starts_with(parts: list[str], pattern: list[str]) -> bool:
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return any(_starts_with(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    return fnmatchcase(parts[0], pattern[0]) and _starts_with(parts[1:], pattern[1:])
