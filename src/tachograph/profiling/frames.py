"""Gives a live process's frames their source lines."""

from __future__ import annotations

import time
from collections.abc import Iterable

from tachograph.record import machine
from tachograph.record.frames import Frame
from tachograph.system import procfs
from tachograph.system.source import Sources


class LiveFrames:
    """Describes the frames of one process, each once."""

    def __init__(self, pid: int, start_ticks: int) -> None:
        age = machine.uptime() - (start_ticks + 1) * procfs.TICK_MS / 1000
        self._pid = pid
        self._sources = Sources(time.time() - age)
        self._described: dict[Frame, Frame] = {}

    def describe(self, frame: Frame) -> Frame:
        if frame not in self._described:
            self._described[frame] = self._sources.describe(frame, self._pid)
        return self._described[frame]

    def stack(self, frames: Iterable[Frame]) -> tuple[Frame, ...]:
        return tuple(map(self.describe, frames))
