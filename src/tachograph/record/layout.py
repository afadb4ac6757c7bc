"""The names inside a run's folder, and how its files are made."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any

from tachograph.record import home

FORMAT = 1
MANIFEST = "manifest.json"
RECORDERS = "recorders"
TARGETS = "targets"
CAPTURES = "captures"
INDEX = "index"
ATTEMPT = "attempt.json"
REPORTED = "reported"  # the findings that `--on-finding` was run for
HOOK_LOG = "on-finding.log"
PROVENANCE = "provenance"  # also in each recorder's folder
TASKS = "tasks"  # which tasks of a Slurm step have joined the run

# Inside each recorder's folder:
METADATA = "recorder.json"
SAMPLES = "samples"
SUMMARY = "summary"
EVENTS_SUFFIX = ".jsonl"
OUTPUT_PREFIX = "output."
HEAP, HEAP_POST_MORTEM = HEAP_STREAMS = ("heap", "heap_post_mortem")
GPU_HEAP = "gpu_heap"
COLLECTIVES = "collectives"
HEAP_SITES_SUFFIX = ".sites"
STACK_NAMES = "stacks.names"
STACK_LEVELS = ("stacks.1", "stacks.2", "stacks.3")  # each has longer slices than the one before
STACK_SAMPLES_PREFIX = "stacks.samples."
STACK_SEGMENTS = 2  # how many files of samples are kept
ALIVE = "alive"
RESERVE = "reserve"
MARKS = "marks"
MIRROR = "mirror.json"  # only in a copy of a record that is kept elsewhere

SHARED_MODE = 0o777  # of a recorder's folder while a container has it


def open_private(path: str, appends: bool = True) -> int:
    """Opens a file to write, readable by its owner alone, by a team, or by a container and its host."""
    folder = os.stat(os.path.dirname(path) or os.curdir)
    is_a_containers = folder.st_mode & 0o777 == SHARED_MODE
    mode = 0o644 if is_a_containers else 0o640 if home.is_a_teams(folder) else 0o600
    # Made with its final mode, since a reader may open it as soon as it has a name.
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | (os.O_APPEND if appends else 0), mode)
    with suppress(OSError):
        if mode != 0o600:
            os.fchmod(fd, mode)  # whatever the umask
        if is_a_containers:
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
