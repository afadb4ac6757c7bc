"""Where the job's threads are. They are sampled far more often than the rest, by a thread of their own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tachograph.record.events import STACKS_SUBJECT
from tachograph.record.tables import Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe, Unavailable
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.recorder.shared import SharedState

if TYPE_CHECKING:
    from tachograph.recorder.sampler.stacks.loop import StackLoop


class StacksProbe(Probe):
    """Starts and ends that thread, and reports it if it fails."""

    subject = STACKS_SUBJECT

    def __init__(
        self, processes: ProcessesProbe, events: EventQueue, shared: SharedState, folder: str
    ) -> None:
        self._arguments = folder, processes, events, shared
        self.loop: StackLoop | None = None

    def read(self) -> Tables:
        if self.loop is None:
            from tachograph.recorder.sampler.stacks.loop import StackLoop  # it takes a while

            try:
                self.loop = StackLoop(*self._arguments)
            except (OSError, RuntimeError) as error:
                raise Unavailable(error) from None
        if failure := self.loop.error:
            self.loop = None
            raise Unavailable(repr(failure))
        return {}

    def read_last(self) -> Tables:
        if self.loop:
            self.loop.end()
        return {}
