"""Copying, listing and deleting files on this machine."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tachograph.common.units import MIB
from tachograph.record import layout, locks
from tachograph.record.home import own_folder
from tachograph.targets.protocol.transfer import FileEntry

BYTECODE = "__pycache__"
MIN_ANNOUNCED_BYTES = 256 * MIB  # a smaller copy is over too soon to tell of

_FICLONE = 0x40049409  # shares the blocks until either file changes, on XFS and Btrfs
_MAX_SHARE_OF_FREE_SPACE = 0.25  # the rest is for the job
_MAX_NAMES_SHOWN = 5


@contextmanager
def locked(name: str) -> Iterator[None]:
    folder = Path(own_folder(), "locks")
    folder.mkdir(parents=True, exist_ok=True)
    with open(locks.hold(str(folder / name)), "ab"):
        yield


def read_json(path: Path) -> Any:
    """The file's content, or None if it is missing or was torn by a power cut."""
    with suppress(FileNotFoundError, ValueError):
        return json.loads(path.read_bytes())
    return None


def write_json(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    layout.write_atomically(str(path), json.dumps(content).encode())


def walk(top: Path, inside: str = "") -> Iterator[tuple[str, FileEntry]]:
    """The files, links and folders under `top`, each folder before its content. Bytecode is left out."""
    with suppress(FileNotFoundError, PermissionError), os.scandir(top / inside) as listing:
        for found in list(listing):
            with suppress(FileNotFoundError):  # a job is running in it
                entry = FileEntry.of(found.stat(follow_symlinks=False))
                if entry.is_plain and found.name != BYTECODE:
                    yield inside + found.name, entry
                    if stat.S_ISDIR(entry.mode):
                        yield from walk(top, f"{inside}{found.name}/")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft that then takes the file's place, so that no hard link to the old file is changed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".tacho-{os.urandom(6).hex()}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def copy(source: Path, path: Path, entry: FileEntry) -> None:
    """Copies a file or a link, and gives the copy the entry's mode and time."""
    with replacing(path) as draft:
        if stat.S_ISLNK(entry.mode):
            draft.symlink_to(os.readlink(source))
        else:
            try:
                with source.open("rb") as original, open(layout.open_private(str(draft)), "wb") as clone:
                    fcntl.fcntl(clone, fcntl.F_SETFL, 0)  # a file that appends cannot be cloned into
                    fcntl.ioctl(clone, _FICLONE, original.fileno())
            except OSError:
                shutil.copyfile(source, draft)
        entry.apply_to(draft)


def has_room(size: int) -> bool:
    return size <= _MAX_SHARE_OF_FREE_SPACE * shutil.disk_usage(own_folder()).free


def remove_tree(top: Path) -> None:
    """Deletes what it can of a folder, in which a job may have left read-only folders."""
    for parent, inner, _ in os.walk(top):
        for path in (Path(parent, name) for name in inner):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(top, ignore_errors=True)


def listed(names: list[str]) -> str:
    more = len(names) - _MAX_NAMES_SHOWN
    return ", ".join(names[:_MAX_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
