"""Writes and reads events, as JSON lines. Each writer has a file of its own."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from tachograph.record import layout, schema
from tachograph.record.events import Event, Unobserved, from_json

_MAX_BACKLOG_BYTES = 128 * 1024  # beyond this, the older half of what a full store refused is dropped


class LineWriter:
    """Appends JSON lines. What a full store refuses is kept, and written at the next flush."""

    def __init__(self, path: str) -> None:
        self._fd = layout.open_private(path)
        self._backlog = bytearray()
        self._is_refused = False

    def queue_line(self, content: dict[str, Any]) -> None:
        if self._is_refused and len(self._backlog) > _MAX_BACKLOG_BYTES:
            self._backlog[: -_MAX_BACKLOG_BYTES // 2] = b"\n"
        line = json.dumps(content, separators=(",", ":"))
        self._backlog += line.encode() + b"\n"

    def flush(self) -> int:
        """Writes what is queued, and returns the number of bytes."""
        size, self._is_refused = len(self._backlog), True
        while self._backlog:
            del self._backlog[: os.write(self._fd, self._backlog)]
        self._is_refused = False
        return size

    def close(self) -> None:
        os.close(self._fd)


class EventWriter(LineWriter):
    """Appends events to the file of one writer."""

    def __init__(self, folder: str, writer: str) -> None:
        super().__init__(os.path.join(folder, writer + layout.EVENTS_SUFFIX))

    def queue(self, event: Event) -> None:
        self.queue_line(event.as_json())


class EventReader:
    """Reads the events of one recorder. Each call of `read` continues where the last one ended."""

    def __init__(self, folder: str, only_writer: str = "") -> None:
        self._folder = folder
        self._suffix = only_writer + layout.EVENTS_SUFFIX
        self._offsets: dict[str, int] = {}

    def read(self) -> list[Event]:
        """Every writer's events in order of time. A torn or damaged line counts as absent."""
        names = sorted(name for name in os.listdir(self._folder) if name.endswith(self._suffix))
        events = [event for name in names for event in self._events_in(name)]
        return sorted(events, key=lambda event: event.time)

    def _events_in(self, name: str) -> Iterator[Event]:
        is_damaged = False
        with open(os.path.join(self._folder, name), "rb") as lines:
            offset = lines.seek(self._offsets.get(name, 0))
            for line in lines:
                if event := from_json(schema.parse_line(line)):
                    yield event
                elif not line.endswith(b"\n"):  # it may be half written
                    break
                elif line.strip() and b"\0" not in line:  # a copy has zeros where a stretch never arrived
                    is_damaged = True
                offset += len(line)
        self._offsets[name] = offset
        if is_damaged:
            yield Unobserved(subject="some events", reason=f"{name} has damaged lines")


def read_events(folder: str, only_writer: str = "") -> list[Event]:
    return EventReader(folder, only_writer).read()


def append_event(folder: str, writer: str, event: Event) -> None:
    """Write one event at once, for a writer that has few."""
    with closing(EventWriter(folder, writer)) as file:
        file.queue(event)
        file.flush()
