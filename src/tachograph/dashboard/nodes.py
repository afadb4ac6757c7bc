"""How the page names a recorder, which it calls a node."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.common.errors import TachoError
from tachograph.record.run import Recording


@dataclass(frozen=True)
class NodeName:
    """A recorder's id, and the name of its machine, which several recorders may share."""

    id: str
    name: str


def find_node(recordings: list[Recording], node: str | None) -> tuple[Recording, float]:
    """A recorder by its id, or else the first, and how long after the run's start it began."""
    for recording in recordings:
        if node in (None, recording.folder.name):
            return recording, recording.started_at - recordings[0].started_at
    raise TachoError(f"this run has no node {node!r}: choose another" if node else "nothing was recorded yet")
