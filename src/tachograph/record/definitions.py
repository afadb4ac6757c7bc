"""A `.sites` file: JSON lines that define the frames and sites which the stream beside it refers to."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from tachograph.record import schema
from tachograph.record.event_log import LineWriter
from tachograph.record.frames import Frame, Stack

_MAX_CACHED_FRAMES = 4000  # forgetting them costs only their being written again
# Sites and frames are numbered together. A copy has zeros where a stretch never arrived.
_DEFINITION = re.compile(rb'(\{"(?:site|frame)": ?(\d{1,10}),[^\n\0]*)')


class DefinitionWriter(LineWriter):
    """Queues definitions, each frame's only once."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._frames: dict[Frame, int] = {}
        self._last_key = 0

    def add_site(self, stack: Stack, **fields: Any) -> int:
        """Defines a site, and returns its key."""
        if len(self._frames) > _MAX_CACHED_FRAMES:
            self._frames.clear()
        for frame in stack:
            if frame not in self._frames:
                self._frames[frame] = self._add("frame", frame._asdict())
        return self._add("site", {**fields, "stack": [self._frames[frame] for frame in stack]})

    def _add(self, kind: str, fields: dict[str, Any]) -> int:
        self._last_key += 1
        self.queue_line({kind: self._last_key, **fields})
        return self._last_key


class DefinitionReader:
    """Days of short-lived workers make many definitions, so each is parsed on use."""

    def __init__(self, path: str) -> None:
        self._lines: dict[int, bytes] = {}
        with suppress(FileNotFoundError), open(path, "rb") as file:
            self._lines = {int(key): line for line, key in _DEFINITION.findall(file.read())}
        self._frames: dict[int, Frame | None] = {}

    def site(self, key: int, check: schema.Check) -> tuple[dict[str, Any], Stack] | None:
        """A site's fields and its stack, or None if a full store has torn either."""
        entry = schema.parse(self._lines.get(key, b""), check)
        stack = tuple(filter(None, map(self._frame, entry["stack"] if entry else ())))
        return (entry, stack) if entry and len(stack) == len(entry["stack"]) else None

    def _frame(self, key: int) -> Frame | None:
        if key not in self._frames:
            entry = schema.parse(self._lines.get(key, b""), schema.is_heap_frame)
            self._frames[key] = Frame(*(entry[name] for name in Frame._fields)) if entry else None
        return self._frames[key]
