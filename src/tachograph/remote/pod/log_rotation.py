"""Writes the sidecar's log so that the one file which kubelet serves always stands by itself.

Kubelet looks every 10 s for logs of 10 MiB or more, and then starts a new file. Left to chance, that could
happen just after the job's last words. So when a page is nearly full it is filled up with padding, kubelet
is given time to turn it, and the new page begins with the essentials of all that came before.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator

from tachograph.common.units import KIB, MIB
from tachograph.record import layout
from tachograph.remote.pod.feed import PIECE_BYTES
from tachograph.targets.protocol.pod_log import Piece, PodLogLine

PAGE_BYTES = 10 * MIB
TURNING_SECONDS = 12.0

# The runtime cuts lines at this length, and adds a time of varying length and " stdout F ".
_ENTRY_BYTES = 16 * KIB
_LEAST_ADDED, _MOST_ADDED = 38, 46
_PADDING = b"." * (_ENTRY_BYTES - 2) + b"\n"


class LogRotation:
    def __init__(self, fd: int, clock: Callable[[], float], recap: Callable[[], Iterable[Piece]]) -> None:
        self._fd, self._clock, self._recap = fd, clock, recap
        self._sender = os.urandom(4).hex()
        self._number = 0
        self._at_least = self._at_most = 0  # on this page
        self.total_bytes = 0

    def send(self, pieces: list[Piece], is_last: bool = False, is_short: bool = False) -> None:
        if self._at_most + _size_on_page(self._encode(pieces, is_last, is_short)) >= PAGE_BYTES - KIB:
            self._turn()
        self._send(self._encode(pieces, is_last, is_short))

    def send_together(self, pieces: Iterable[Piece]) -> None:
        """All on one page."""
        batches = list(_batches(pieces))
        size = sum(_size_on_page(self._encode(batch)) + KIB for batch in batches)
        if self._at_most + size >= PAGE_BYTES - KIB:
            self._turn(with_recap=False)
        for batch in batches:
            self._send(self._encode(batch))

    def _turn(self, with_recap: bool = True) -> None:
        while self._at_least < PAGE_BYTES:
            self._write(_PADDING)
        time.sleep(TURNING_SECONDS)
        # Some of the padding may have come after the turn.
        self._at_least, self._at_most = 0, self._at_most - PAGE_BYTES
        for batch in _batches(self._recap() if with_recap else ()):
            self._send(self._encode(batch))

    def _encode(self, pieces: list[Piece], is_last: bool = False, is_short: bool = False) -> bytes:
        times = round(time.time(), 1), round(self._clock(), 1)
        return PodLogLine(self._sender, self._number, *times, pieces, is_last, is_short).encode()

    def _send(self, text: bytes) -> None:
        self._write(text)
        self._number += 1

    def _write(self, text: bytes) -> None:
        layout.write_whole(self._fd, text)
        self._at_least += _size_on_page(text, _LEAST_ADDED)
        self._at_most += _size_on_page(text)
        self.total_bytes += len(text)


def _size_on_page(text: bytes, added: int = _MOST_ADDED) -> int:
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
