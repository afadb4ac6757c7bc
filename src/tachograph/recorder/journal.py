"""The supervisor's part of the record. A thread writes it, so a full or hung store never holds the job up."""

from __future__ import annotations

import os
import threading
from collections import deque
from contextlib import suppress

from tachograph.common.log import warn
from tachograph.record import create, layout
from tachograph.record.event_log import EventWriter
from tachograph.record.events import Event, Warned
from tachograph.record.output import Chunk, OutputWriter
from tachograph.recorder.shared import SharedState

_MAX_QUEUED_BYTES = 512 * 1024
_CHUNK_OVERHEAD_BYTES = 200
_MAX_RETRIED_BYTES = 128 * 1024  # of output that the store refused
_STORE_TIMEOUT_SECONDS = 0.25  # after which the oldest output is dropped from the queue
_HEARTBEAT_SECONDS = 5


class Journal:
    """Queues the supervisor's events and the job's output for the record.

    With no folder, it keeps nothing.
    """

    def __init__(self, folder: str | None, shared: SharedState) -> None:
        self._folder = folder
        self._shared = shared
        self._changed = threading.Condition()
        self._chunks: deque[Chunk] = deque()
        self._queued_bytes = 0
        self._events: deque[Event] = deque()
        self._is_behind = False
        self._is_closing = False
        self._warned: set[str] = set()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._folder and not self._thread:
            thread = threading.Thread(target=self._run, args=(self._folder,), daemon=True)
            try:
                thread.start()
            except RuntimeError:
                self._is_behind = True  # at a limit on threads; `close` tries again
            else:
                self._thread = thread

    def event(self, event: Event) -> None:
        if self._folder:
            with self._changed:
                self._events.append(event.at(self._shared.now()))
                self._changed.notify_all()

    def warn(self, topic: str, text: str) -> None:
        """Prints and records a warning, once for each topic."""
        if topic not in self._warned:
            self._warned.add(topic)
            warn(text)
            self.event(Warned(topic=topic, text=text))

    def output(self, stream: int, data: bytes, uptime: float) -> None:
        if not self._folder:
            return
        with self._changed:
            if not self._is_behind:
                has_room = self._changed.wait_for(self._has_room, _STORE_TIMEOUT_SECONDS)
                self._is_behind = not has_room
            while not self._has_room():
                self._queued_bytes -= _queued_size(self._chunks.popleft())
            self._chunks.append(Chunk(stream, uptime - self._shared.origin, self._shared.output_bytes, data))
            self._queued_bytes += _queued_size(self._chunks[-1])
            self._shared.count_output(len(data))
            self._changed.notify_all()

    def close(self, timeout: float) -> bool:
        """Writes what is queued, and returns whether the store answered in time."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        self.start()
        if self._thread:
            self._thread.join(timeout)
        return not (self._thread and self._thread.is_alive())

    def _has_room(self) -> bool:
        return self._queued_bytes < _MAX_QUEUED_BYTES

    def _run(self, folder: str) -> None:
        try:
            self._write_until_closed(folder)
        except OSError as error:
            self._is_behind = True
            self._shared.warn_of_store(error)

    def _write_until_closed(self, folder: str) -> None:
        event_writer, output_writer = EventWriter(folder, "supervisor"), OutputWriter(folder)
        create.reserve_space(folder)
        refused: deque[Chunk] = deque()
        is_last, last_heartbeat = False, 0.0
        while not is_last:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._chunks or self._events or self._is_closing, _HEARTBEAT_SECONDS
                )
                events, self._events = self._events, deque()
                chunks, self._chunks, self._queued_bytes = refused + self._chunks, deque(), 0
                is_last = self._is_closing
                self._changed.notify_all()
            if is_last:
                create.release_space(folder)
            for event in events:
                event_writer.queue(event)
            refused = self._write_output(output_writer, chunks)
            try:
                event_writer.flush()
            except OSError as error:
                self._shared.warn_of_store(error)
            with suppress(OSError):
                if self._shared.now() - last_heartbeat >= _HEARTBEAT_SECONDS:
                    last_heartbeat = self._shared.now()
                    os.utime(os.path.join(folder, layout.ALIVE))
            # Only a store that keeps up is waited for again.
            self._is_behind = self._is_behind and bool(refused or self._chunks)

    def _write_output(self, writer: OutputWriter, chunks: deque[Chunk]) -> deque[Chunk]:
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
