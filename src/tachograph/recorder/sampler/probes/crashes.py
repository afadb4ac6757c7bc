"""The notes that the job's processes leave as they crash."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from tachograph.heap import layout
from tachograph.heap.frames import unpack_crashes
from tachograph.record.events import CrashNoted
from tachograph.record.frames import shortened
from tachograph.record.tables import Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.system import procfs
from tachograph.system.source import Sources


class CrashesProbe(Probe):
    """Copies each note into the record."""

    subject = "the lines of crashes"
    period = 1

    def __init__(self, events: EventQueue, heap_folder: str, top: int) -> None:
        self._events = events
        self._path = os.path.join(heap_folder, layout.CRASHES_NAME)
        self._top = top
        self._count = self._size = 0

    def read(self) -> Tables:
        with suppress(FileNotFoundError):
            if (size := os.stat(self._path).st_size) != self._size:
                self._size, sources = size, Sources(time.time() - self._events.now())
                for pid, number, library, stack in list(unpack_crashes(procfs.read(self._path)))[
                    self._count :
                ]:
                    self._count += 1
                    frames = shortened(tuple(sources.describe(frame, self._top) for frame in stack))
                    self._events.add(
                        CrashNoted(pid=pid, signal=number, library=library, stack=list(map(list, frames)))
                    )
        return {}
