"""Things that happen once, as JSON lines. Each writer has a file of its own."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any

from tachograph.record import layout

Event = dict[str, Any]

_BACKLOG_BYTES = 128 * 1024


class EventWriter:
    """Keeps what a full store refuses, and writes it at the next flush."""

    def __init__(self, folder: str, writer: str) -> None:
        self._fd = layout.open_private(os.path.join(folder, writer + layout.EVENTS_SUFFIX))
        self._backlog = bytearray()
        self._is_refused = False

    def queue(self, time: float, kind: str, **fields: Any) -> None:
        if self._is_refused and len(self._backlog) > _BACKLOG_BYTES:
            self._backlog[: -_BACKLOG_BYTES // 2] = b"\n"
        line = json.dumps({"time": round(time, 3), "event": kind, **fields}, separators=(",", ":"))
        self._backlog += line.encode() + b"\n"

    def flush(self) -> None:
        self._is_refused = True
        while self._backlog:
            del self._backlog[: os.write(self._fd, self._backlog)]
        self._is_refused = False

    def close(self) -> None:
        os.close(self._fd)


def read_events(folder: str) -> list[Event]:
    """Every writer's events in order of time. A torn line counts as absent."""
    events: list[Event] = []
    for name in sorted(os.listdir(folder)):
        if name.endswith(layout.EVENTS_SUFFIX):
            with open(os.path.join(folder, name), "rb") as lines:
                for line in lines:
                    with suppress(ValueError):
                        event = json.loads(line)
                        if isinstance(event, dict) and {"time", "event"} <= event.keys():
                            events.append(event)
    return sorted(events, key=lambda event: event["time"])
