"""The index's files. Any of them may be missing, damaged or out of date, and is then as good as absent."""

from __future__ import annotations

import json
import os
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tachograph.timeline.points import Points

_MOST_BYTES_UNSAVED = 128 * 1024**2

# The tiles that a store would not take, with the one used last at the end.
_unsaved: dict[Path, Tile] = {}
_unsaved_lock = threading.Lock()


class Source(NamedTuple):
    """The file of samples, as it was when a tile was made from it."""

    size: int
    fingerprint: int
    last_time: float


class Tile(NamedTuple):
    source: Source
    points: Points


def load(path: Path, wanted: Callable[[str], bool] | None = None) -> Tile | None:
    """Each series has a checksum of its own, so that those which are not wanted cost nothing."""
    with _unsaved_lock:
        if path in _unsaved:
            _unsaved[path] = tile = _unsaved.pop(path)
            return Tile(tile.source, tile.points.only(set(filter(wanted, tile.points.names))))
    try:
        with path.open("rb") as file:
            checksum, header = file.readline().split(b" ", 1)
            source, count, parts = json.loads(_checked(header, int(checksum)))
            start, (_, _, size, spans_checksum) = file.tell(), parts.pop(0)
            spans = np.frombuffer(_checked(file.read(size), spans_checksum), "<f8").reshape(5, count)
            parts = [part for part in parts if not wanted or wanted(part[0])]
            series = np.empty((len(parts), 3, count), np.float32)
            for place, (_, offset, size, checksum) in enumerate(parts):
                data = _checked(os.pread(file.fileno(), size, start + offset), checksum)
                series[place] = np.frombuffer(data, "<f4").reshape(3, -1)
    except (OSError, ValueError):
        return None
    return Tile(Source(*source), Points(spans, [part[0] for part in parts], series))


def save(path: Path, tile: Tile) -> None:
    """Replaces the file in one step, so that readers and other writers need no lock."""
    spans, names, series = tile.points
    blobs = [spans.astype("<f8").tobytes()]
    blobs += [
        (each[:, :1] if (each == each[:, :1]).all() else each).astype("<f4").tobytes() for each in series
    ]
    offsets = np.cumsum([0, *map(len, blobs)]).tolist()
    parts = [(name, at, len(blob), zlib.crc32(blob)) for name, at, blob in zip(["", *names], offsets, blobs)]
    header = json.dumps([tile.source, spans.shape[1], parts]).encode() + b"\n"
    is_saved = _write(path, b"".join([b"%d " % zlib.crc32(header), header, *blobs]))
    with _unsaved_lock:
        _unsaved.pop(path, None)
        if not is_saved:
            _unsaved[path] = tile
            while sum(each.points.series.nbytes for each in _unsaved.values()) > _MOST_BYTES_UNSAVED:
                del _unsaved[next(iter(_unsaved))]


def _write(path: Path, content: bytes) -> bool:
    index, draft = path.parent.parent, path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    try:
        if (
            index.parent.stat().st_uid != os.geteuid()
        ):  # the run's owner could not delete another user's files
            return False
        for folder in (index, path.parent):
            folder.mkdir(0o700, exist_ok=True)
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def _checked(data: bytes, checksum: int) -> bytes:
    if zlib.crc32(data) != checksum:
        raise ValueError("damaged")
    return data
