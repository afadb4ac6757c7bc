"""What a probe is, and what it is given."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from tachograph.record.events import Event
from tachograph.record.tables import Tables


class Unavailable(Exception):
    """This machine has nothing for the probe to read. The message says what is missing."""


class EventQueue:
    """The clock, and events on their way from any thread to the record."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.now = now
        self.pending: deque[Event] = deque()

    def add(self, event: Event) -> None:
        self.pending.append(event.at(self.now()))


class Probe:
    """One source of data.

    `read` may raise or hang, so anything that can fail belongs there and not in `__init__`.
    """

    subject: str  # completes "cannot read …"
    period = 0.0  # the shortest useful time between reads
    is_often_absent = False  # then its absence is told with the verdict, and not as a warning

    def read(self) -> Tables:
        """Fresh dictionaries of rows, which stand until the next read."""
        raise NotImplementedError

    def read_last(self) -> Tables:
        """The rows for the final sample, once the job has ended."""
        return self.read()
