"""What a recorder has written and the sidecar has not yet sent.

A reader may miss any stretch of it, so text is cut only between lines, and output only between chunks.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO

from tachograph.common.units import KIB
from tachograph.record import layout
from tachograph.record.output import HEADER
from tachograph.targets.protocol import mirror
from tachograph.targets.protocol.pod_log import Piece

PIECE_BYTES = 192 * KIB


class Feed:
    """A recorder's files, with how much of each has been sent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sent: dict[str, int] = {}

    def sizes(self) -> dict[str, int]:
        every = mirror.sizes(self.folder.parents[1])
        return {os.path.basename(name): size for name, size in every.items()}

    def next_pieces(self) -> list[Piece]:
        """The next pieces to send, which stay the same until `confirm`.

        Events come last, so no ending comes before what led to it.
        """
        if not (unsent := self._unsent()):
            return []
        events = {name: size for name, size in unsent.items() if name.endswith(layout.EVENTS_SUFFIX)}
        files = {
            name: size for name, size in self._unsent().items() if not name.endswith(layout.EVENTS_SUFFIX)
        }
        segments = sorted(name for name in files if name.startswith(layout.OUTPUT_PREFIX))
        names = sorted(files.keys() - segments[1:], key=lambda name: name != layout.METADATA)
        pieces = [piece for name in names for piece in self._next(name, files[name])]
        is_behind = bool(segments[1:]) or any(
            files[name] - self.sent.get(name, 0) > PIECE_BYTES for name in names
        )
        news = [piece for name, size in events.items() for piece in self._next(name, size)]
        return pieces + [piece for piece in news if not (is_behind and b'"event":"exit"' in piece.data)]

    def confirm(self, pieces: list[Piece]) -> None:
        self.sent |= {name: offset + len(data) for name, offset, data in pieces}

    def _unsent(self) -> dict[str, int]:
        return {name: size for name, size in self.sizes().items() if size > self.sent.get(name, 0)}

    def _next(self, name: str, size: int) -> list[Piece]:
        return list(islice(pieces_of(self.folder / name, self.sent.get(name, 0), size), 1))


def pieces_of(path: Path, start: int, end: int) -> Iterator[Piece]:
    """A range of a file, in pieces. The range must begin between lines or chunks."""
    with suppress(FileNotFoundError), path.open("rb") as file:  # old output is dropped
        while start < end and (cut := _next_cut(file, path.name, start, end)) > start:
            # With the line break before it, a line can be read even after a hole.
            first = start - 1 if start > 0 and is_text(path.name) else start
            file.seek(first)
            yield Piece(path.name, first, file.read(cut - first))
            start = cut


def is_text(name: str) -> bool:
    has_suffix = name.endswith((layout.EVENTS_SUFFIX, layout.HEAP_SITES_SUFFIX))
    return has_suffix or name in (layout.MARKS, layout.STACK_NAMES, layout.PROVENANCE)


def chunk_ends(file: IO[bytes], start: int, end: int) -> Iterator[int]:
    while start + HEADER.size <= end:
        file.seek(start)
        header = file.read(HEADER.size)
        if len(header) < HEADER.size or (start := start + HEADER.size + HEADER.unpack(header)[-1]) > end:
            return
        yield start


def _next_cut(file: IO[bytes], name: str, start: int, end: int) -> int:
    cut = start
    if name.startswith(layout.OUTPUT_PREFIX):
        for cut in chunk_ends(file, start, end):
            if cut - start >= PIECE_BYTES:
                break
        return cut
    if name == layout.METADATA:
        return end
    size = min(PIECE_BYTES, end - start)
    if not is_text(name):
        return start + size
    file.seek(start)
    if whole_lines := file.read(size).rfind(b"\n") + 1:
        return start + whole_lines
    return start + size if size == PIECE_BYTES else start  # a line that is longer than a piece is cut
