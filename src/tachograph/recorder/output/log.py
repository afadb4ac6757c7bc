"""The record's copy of the job's output. A thread writes it, so a full or hung store never holds it up."""

from __future__ import annotations

import threading
from collections import deque

from tachograph.record import create
from tachograph.record.output import Chunk, OutputWriter
from tachograph.recorder.shared import SharedState

_MAX_QUEUED_BYTES = 512 * 1024
_CHUNK_OVERHEAD_BYTES = 200
_MAX_RETRIED_BYTES = 128 * 1024  # of output that the store refused
_RETRY_SECONDS = 5
_STORE_TIMEOUT_SECONDS = 0.25  # after which the oldest output is dropped from the queue


class OutputLog:
    """Queues the job's output for the record."""

    def __init__(self, folder: str, shared: SharedState, is_resumed: bool = False) -> None:
        self._folder = folder
        self._shared = shared
        self._is_resumed = is_resumed
        self._changed = threading.Condition()
        self._chunks: deque[Chunk] = deque()
        self._queued_bytes = 0
        self._is_behind = False
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def append(self, stream: int, data: bytes, uptime: float) -> None:
        with self._changed:
            if self._is_closing:
                return
            if not self._is_behind:
                self._is_behind = not self._changed.wait_for(self._has_room, _STORE_TIMEOUT_SECONDS)
            while not self._has_room():
                self._queued_bytes -= _queued_size(self._chunks.popleft())
            self._chunks.append(Chunk(stream, uptime - self._shared.origin, self._shared.output_bytes, data))
            self._queued_bytes += _queued_size(self._chunks[-1])
            self._shared.add_output(data)
            self._changed.notify_all()

    def skip(self, size: int) -> None:
        """Leaves a gap, by which readers can tell that output is missing."""
        with self._changed:
            self._shared.count_output(size)

    def close(self, timeout: float) -> bool:
        """Writes what is queued, and returns whether the store answered in time."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _has_room(self) -> bool:
        return self._queued_bytes < _MAX_QUEUED_BYTES

    def _run(self) -> None:
        try:
            self._write_until_closed(OutputWriter(self._folder, self._is_resumed))
        except OSError as error:
            self._is_behind = True
            self._shared.warn_of_store(error)

    def _write_until_closed(self, writer: OutputWriter) -> None:
        refused: deque[Chunk] = deque()
        is_last = False
        while not is_last:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._chunks or self._is_closing, _RETRY_SECONDS if refused else None
                )
                chunks, self._chunks, self._queued_bytes = refused + self._chunks, deque(), 0
                is_last = self._is_closing
                self._changed.notify_all()
            if is_last:
                create.release_space(self._folder)
            refused = self._write(writer, chunks)
            # Only a store that keeps up is waited for again.
            self._is_behind = self._is_behind and bool(refused or self._chunks)

    def _write(self, writer: OutputWriter, chunks: deque[Chunk]) -> deque[Chunk]:
        """Writes the chunks, and returns the newest of those refused, since the final output matters most."""
        try:
            while chunks:
                writer.append(chunks[0])
                chunks.popleft()
        except OSError as error:
            self._shared.warn_of_store(error)
            excess = sum(map(_queued_size, chunks)) - _MAX_RETRIED_BYTES
            while excess > 0:
                excess -= _queued_size(chunks.popleft())
        return chunks


def _queued_size(chunk: Chunk) -> int:
    return len(chunk.data) + _CHUNK_OVERHEAD_BYTES
