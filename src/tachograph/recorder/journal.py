"""The supervisor's events. A thread writes them, so a full or hung store never holds the job up."""

from __future__ import annotations

import os
import threading
from collections import deque
from contextlib import suppress

from tachograph.common.log import warn
from tachograph.record import create, layout
from tachograph.record.event_log import EventWriter
from tachograph.record.events import Event, Warned
from tachograph.recorder.shared import SharedState

_HEARTBEAT_SECONDS = 5


class Journal:
    """Queues the supervisor's events for the record. With no folder, it keeps nothing."""

    def __init__(self, folder: str | None, shared: SharedState) -> None:
        self._folder = folder
        self._shared = shared
        self._changed = threading.Condition()
        self._events: deque[Event] = deque()
        self._is_closing = False
        self._warned: set[str] = set()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._folder and not self._thread:
            thread = threading.Thread(target=self._run, args=(self._folder,), daemon=True)
            with suppress(RuntimeError):  # at a limit on threads; `close` tries again
                thread.start()
                self._thread = thread

    def event(self, event: Event) -> None:
        if self._folder:
            with self._changed:
                self._events.append(event.at(self._shared.now()))
                self._changed.notify()

    def warn(self, topic: str, text: str) -> None:
        """Prints and records a warning, once for each topic."""
        if topic not in self._warned:
            self._warned.add(topic)
            warn(text)
            self.event(Warned(topic=topic, text=text))

    def close(self, timeout: float) -> bool:
        """Writes what is queued, and returns whether the store answered in time."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self.start()
        if self._thread:
            self._thread.join(timeout)
        return not (self._thread and self._thread.is_alive())

    def _run(self, folder: str) -> None:
        try:
            self._write_until_closed(folder)
        except OSError as error:
            self._shared.warn_of_store(error)

    def _write_until_closed(self, folder: str) -> None:
        writer = EventWriter(folder, "supervisor")
        create.reserve_space(folder)
        is_last, last_heartbeat = False, 0.0
        while not is_last:
            with self._changed:
                self._changed.wait_for(lambda: self._events or self._is_closing, _HEARTBEAT_SECONDS)
                events, self._events, is_last = self._events, deque(), self._is_closing
            if is_last:
                create.release_space(folder)
            for event in events:
                writer.queue(event)
            try:
                writer.flush()
                if is_last or self._shared.now() - last_heartbeat >= _HEARTBEAT_SECONDS:
                    last_heartbeat = self._shared.now()
                    # Also shows that the store was removed, since writes to its open files still succeed.
                    os.utime(os.path.join(folder, layout.ALIVE))
            except OSError as error:
                self._shared.warn_of_store(error)
