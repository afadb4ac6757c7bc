"""The names inside a run's folder, and how its files are made."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any

FORMAT = 1
MANIFEST = "manifest.json"
RECORDERS = "recorders"
TARGETS = "targets"
CAPTURES = "captures"
INDEX = "index"

# Inside each recorder's folder:
METADATA = "recorder.json"
SAMPLES = "samples"
EVENTS_SUFFIX = ".jsonl"
OUTPUT_PREFIX = "output."
HEAP, HEAP_POST_MORTEM = HEAP_STREAMS = ("heap", "heap_post_mortem")
HEAP_SITES_SUFFIX = ".sites"
ALIVE = "alive"
RESERVE = "reserve"
MARKS = "marks"
MIRROR = "mirror.json"  # only in a copy of a record that is kept elsewhere

SHARED_MODE = 0o777  # of a recorder's folder while a container has it


def open_private(path: str) -> int:
    """Open a file for appending, readable by its owner alone, or by a container and its host."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    with suppress(OSError):
        folder = os.stat(os.path.dirname(path))
        if folder.st_mode & 0o777 == SHARED_MODE:
            os.fchmod(fd, 0o644)
            os.fchown(fd, folder.st_uid, folder.st_gid)  # only root may
    return fd


def write_some(fd: int, data: bytes) -> bytes:
    """Write once, and return what did not fit."""
    return data[os.write(fd, data) :]


def write_whole(fd: int, data: bytes) -> None:
    while data:
        data = write_some(fd, data)


def write_json(path: str, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=1).encode())


def write_atomically(path: str, data: bytes) -> None:
    """Replace a file in one step, so that no reader sees half of it."""
    draft = f"{path}.{os.urandom(4).hex()}"
    fd = open_private(draft)
    try:
        write_whole(fd, data)
    finally:
        os.close(fd)
    os.replace(draft, path)
