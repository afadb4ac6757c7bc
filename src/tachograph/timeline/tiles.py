"""The index's files. One that is missing, damaged or out of date counts as absent."""

from __future__ import annotations

import json
import threading
import zlib
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tachograph.common.units import MIB
from tachograph.record import index
from tachograph.timeline import signals
from tachograph.timeline.points import Points

_MAX_UNSAVED_BYTES = 128 * MIB
_OVERVIEW_PARTS = 3  # the spans, and then the heat map's varying and constant series

# The tiles that could not be written, with the most recently used last.
_unsaved: dict[Path, Tile] = {}
_unsaved_lock = threading.Lock()


class SampleFileState(NamedTuple):
    """The file of samples, as it was when a tile was made from it."""

    size: int
    fingerprint: int
    last_time: float


class Tile(NamedTuple):
    """The points of one part of one level of the index, and what they were made from."""

    source: SampleFileState
    points: Points


def load(path: Path, is_detailed: bool) -> Tile | None:
    """The tile at `path`, or None if it is missing or damaged.

    What the heat map needs comes first in the file, with checksums of its own. Unless `is_detailed`, only
    that is read.
    """
    with _unsaved_lock:
        if path in _unsaved:
            _unsaved[path] = tile = _unsaved.pop(path)
            return tile if is_detailed else Tile(tile.source, signals.overview(tile.points))
    try:
        with path.open("rb") as file:
            checksum, header = file.readline().split(b" ", 1)
            source, count, parts = json.loads(_checked(header, int(checksum)))
            parts = parts if is_detailed else parts[:_OVERVIEW_PARTS]
            spans, *blobs = [_checked(file.read(size), checksum) for _, size, checksum in parts]
    except (OSError, ValueError):
        return None
    groups = [
        np.frombuffer(blob, "<f4").reshape(len(part[0]), 3, -1)
        for part, blob in zip(parts[1:], blobs)
        if blob
    ]
    series = [np.broadcast_to(group, (len(group), 3, count)) for group in groups]
    found = Points(
        np.frombuffer(spans, "<f8").reshape(5, count),
        [name for names, _, _ in parts for name in names],
        np.concatenate([np.empty((0, 3, count), np.float32), *series]),
    )
    return Tile(SampleFileState(*source), found)


def save(path: Path, tile: Tile) -> None:
    """Writes the tile, or keeps it in memory if it cannot be written."""
    spans, names, series = tile.points
    is_overview = np.array([signals.is_overview(name) for name in names], bool)
    is_constant = (series == series[:, :, :1]).all(axis=(1, 2))
    groups: list[tuple[list[str], bytes]] = [([], spans.astype("<f8").tobytes())]
    for section in (is_overview, ~is_overview):
        for chosen, values in ((section & ~is_constant, series), (section & is_constant, series[:, :, :1])):
            groups.append((list(compress(names, chosen)), values[chosen].astype("<f4").tobytes()))
    parts = [(own, len(blob), zlib.crc32(blob)) for own, blob in groups]
    header = json.dumps([tile.source, spans.shape[1], parts]).encode() + b"\n"
    is_saved = index.write(
        path, b"".join([b"%d " % zlib.crc32(header), header, *(blob for _, blob in groups)])
    )
    with _unsaved_lock:
        _unsaved.pop(path, None)
        if not is_saved:
            _unsaved[path] = tile
            while sum(each.points.series.nbytes for each in _unsaved.values()) > _MAX_UNSAVED_BYTES:
                del _unsaved[next(iter(_unsaved))]


def _checked(data: bytes, checksum: int) -> bytes:
    if zlib.crc32(data) != checksum:
        raise ValueError("damaged")
    return data
