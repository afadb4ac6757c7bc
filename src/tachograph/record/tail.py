"""Keeps up with a recording that is still being written, at a cost that does not grow with its length."""

from __future__ import annotations

from tachograph.record.event_log import EventReader
from tachograph.record.events import Event
from tachograph.record.run import PROOFS_OF_END, Recording


class Tail:
    """Reads only what is new of a recording's events."""

    def __init__(self, recording: Recording, *kinds: type[Event]) -> None:
        self._folder, self._metadata = recording.folder, recording.metadata
        self._kinds = (*kinds, *PROOFS_OF_END)
        self._reader = EventReader(str(recording.folder))
        self._events: list[Event] = []

    def now(self) -> Recording:
        """The recording, with only the `kinds` of events given and those that tell whether it runs."""
        news = [event for event in self._reader.read() if isinstance(event, self._kinds)]
        recording = Recording(self._folder, self._metadata)
        recording.events = self._events = sorted(self._events + news, key=lambda event: event.time)
        return recording
