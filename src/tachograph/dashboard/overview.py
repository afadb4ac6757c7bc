"""What heads a run's page."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.dashboard.run_list import RunRow
from tachograph.diagnosis.sections import Section, sections_of
from tachograph.diagnosis.verdict import Verdict
from tachograph.errors import TachoError
from tachograph.record.run import Recording


@dataclass(frozen=True)
class NodeName:
    id: str
    name: str


@dataclass(frozen=True)
class Overview:
    run: RunRow
    nodes: list[NodeName]  # one for each recorder


@dataclass(frozen=True)
class Explained:
    verdict: Verdict
    sections: list[Section]


def overview(row: RunRow, recordings: list[Recording]) -> Overview:
    return Overview(row, [NodeName(found.folder.name, found.place.node) for found in recordings])


def explained(verdict: Verdict) -> Explained:
    return Explained(verdict, sections_of(verdict))


def find_node(recordings: list[Recording], node: str | None) -> tuple[Recording, float]:
    """A recorder by its id, or else the first, and how long after the run's start it began."""
    for recording in recordings:
        if node in (None, recording.folder.name):
            return recording, recording.started_at - recordings[0].started_at
    raise TachoError(f"this run has no node {node!r}: choose another" if node else "nothing was recorded yet")
