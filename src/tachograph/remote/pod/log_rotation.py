"""Writes the sidecar's log so that the one file which kubelet serves always stands by itself.

Kubelet looks every 10 s for logs of 10 MiB or more, and then starts a new file. Left to chance, that could
happen just after the job's final error. So a file that is nearly full is filled up with padding, kubelet is
given time to rotate it, and the new file begins with a checkpoint of all that came before.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator

from tachograph.common.units import KIB, MIB
from tachograph.record import layout
from tachograph.remote.pod.feed import PIECE_BYTES
from tachograph.targets.protocol.pod_log import Piece, PodLogLine

LOG_FILE_BYTES = 10 * MIB
ROTATION_SECONDS = 12.0
_MARGIN_BYTES = KIB  # a line's size can change a little when it is encoded again

# The runtime cuts lines at this length, and adds a time of varying length and " stdout F ".
_ENTRY_BYTES = 16 * KIB
_MIN_ADDED_BYTES, _MAX_ADDED_BYTES = 38, 46
_PADDING = b"." * (_ENTRY_BYTES - 2) + b"\n"


class LogRotation:
    """The sidecar's log, with an estimate of how full kubelet's current file is."""

    def __init__(
        self, fd: int, clock: Callable[[], float], checkpoint: Callable[[], Iterable[Piece]]
    ) -> None:
        self._fd, self._clock, self._checkpoint = fd, clock, checkpoint
        self._sender = os.urandom(4).hex()
        self._number = 0
        self._at_least = self._at_most = 0  # bytes in the current file
        self.total_bytes = 0

    def send(self, pieces: list[Piece], is_last: bool = False, is_short: bool = False) -> None:
        if (
            self._at_most + _size_in_file(self._encode(pieces, is_last, is_short))
            >= LOG_FILE_BYTES - _MARGIN_BYTES
        ):
            self._rotate()
        self._send(self._encode(pieces, is_last, is_short))

    def send_together(self, pieces: Iterable[Piece]) -> None:
        """Sends the pieces so that all are in one file."""
        batches = list(_batches(pieces))
        size = sum(_size_in_file(self._encode(batch)) + _MARGIN_BYTES for batch in batches)
        if self._at_most + size >= LOG_FILE_BYTES - _MARGIN_BYTES:
            self._rotate(with_checkpoint=False)
        for batch in batches:
            self._send(self._encode(batch))

    def _rotate(self, with_checkpoint: bool = True) -> None:
        while self._at_least < LOG_FILE_BYTES:
            self._write(_PADDING)
        time.sleep(ROTATION_SECONDS)
        # Some of the padding may have come after the rotation.
        self._at_least, self._at_most = 0, self._at_most - LOG_FILE_BYTES
        for batch in _batches(self._checkpoint() if with_checkpoint else ()):
            self._send(self._encode(batch))

    def _encode(self, pieces: list[Piece], is_last: bool = False, is_short: bool = False) -> bytes:
        times = round(time.time(), 1), round(self._clock(), 1)
        return PodLogLine(self._sender, self._number, *times, pieces, is_last, is_short).encode()

    def _send(self, text: bytes) -> None:
        self._write(text)
        self._number += 1

    def _write(self, text: bytes) -> None:
        layout.write_whole(self._fd, text)
        self._at_least += _size_in_file(text, _MIN_ADDED_BYTES)
        self._at_most += _size_in_file(text)
        self.total_bytes += len(text)


def _size_in_file(text: bytes, added: int = _MAX_ADDED_BYTES) -> int:
    return len(text) + -(-len(text) // _ENTRY_BYTES) * added


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + len(piece.data)) >= PIECE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
