"""Things that happen once, as JSON lines. Each writer has a file of its own."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

from tachograph.record import layout, shapes

Event = dict[str, Any]

_BACKLOG_BYTES = 128 * 1024


class LineWriter:
    """Keeps what a full store refuses, and writes it at the next flush."""

    def __init__(self, path: str) -> None:
        self._fd = layout.open_private(path)
        self._backlog = bytearray()
        self._is_refused = False

    def queue_line(self, content: dict[str, Any]) -> None:
        if self._is_refused and len(self._backlog) > _BACKLOG_BYTES:
            self._backlog[: -_BACKLOG_BYTES // 2] = b"\n"
        line = json.dumps(content, separators=(",", ":"))
        self._backlog += line.encode() + b"\n"

    def flush(self) -> int:
        """Returns the number of bytes written."""
        size, self._is_refused = len(self._backlog), True
        while self._backlog:
            del self._backlog[: os.write(self._fd, self._backlog)]
        self._is_refused = False
        return size

    def close(self) -> None:
        os.close(self._fd)


class EventWriter(LineWriter):
    def __init__(self, folder: str, writer: str) -> None:
        super().__init__(os.path.join(folder, writer + layout.EVENTS_SUFFIX))

    def queue(self, time: float, kind: str, **fields: Any) -> None:
        self.queue_line({"time": round(time, 3), "event": kind, **fields})


class EventReader:
    """Each call of `read` continues where the last one ended."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._offsets: dict[str, int] = {}

    def read(self) -> list[Event]:
        """Every writer's events in order of time. A torn or damaged line counts as absent."""
        names = sorted(name for name in os.listdir(self._folder) if name.endswith(layout.EVENTS_SUFFIX))
        events = [event for name in names for event in self._events_in(name)]
        return sorted(events, key=lambda event: event["time"])

    def _events_in(self, name: str) -> Iterator[Event]:
        is_damaged = False
        with open(os.path.join(self._folder, name), "rb") as lines:
            offset = lines.seek(self._offsets.get(name, 0))
            for line in lines:
                if event := shapes.parse_line(line, shapes.is_event):
                    yield event
                elif not line.endswith(b"\n"):  # it may be half written
                    break
                elif line.strip() and b"\0" not in line:  # a copy has zeros where a stretch never arrived
                    is_damaged = True
                offset += len(line)
        self._offsets[name] = offset
        if is_damaged:
            reason = f"{name} has damaged lines"
            yield {"time": 0, "event": "blind", "subject": "some events", "reason": reason}


def read_events(folder: str) -> list[Event]:
    return EventReader(folder).read()
