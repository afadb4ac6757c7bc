"""A run in brief: its row in `tacho ls` and in the dashboard's list, and what heads its page."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis.kills import hides_a_kill
from tachograph.analysis.node import NodeModel
from tachograph.dashboard.nodes import NodeName
from tachograph.diagnosis.diagnose import Diagnosis, diagnose
from tachograph.diagnosis.sections import Section
from tachograph.diagnosis.verdict import Peak, Verdict
from tachograph.record.events import OutOfReach
from tachograph.record.run import Recording, StoredRun


@dataclass(frozen=True)
class RunRow:
    """A run's row in a list of runs."""

    id: str
    name: str
    folder: str
    target: str
    started_at: float
    duration: float
    cause: str
    queued: bool  # its cause is `running`, but it has yet to start
    out_of_reach: bool  # its cause is `running`, but its target does not answer, and it may have ended
    hides_a_kill: bool  # its cause is `ok`, but the kernel killed one of its processes
    exit_code: int | None
    peak: Peak
    nodes: list[str]
    command: list[str]


@dataclass(frozen=True)
class Overview:
    """What heads a run's page."""

    run: RunRow
    summary: str  # the verdict's, which is known long before all of a large run's evidence
    nodes: list[NodeName]  # one for each recorder, with the one that the verdict is about first


@dataclass(frozen=True)
class Explained:
    """A verdict, and its text in the order of reading."""

    verdict: Verdict
    sections: list[Section]


def overview(run: StoredRun, recordings: list[Recording]) -> Overview:
    verdict = diagnose(run, recordings, brief=True)
    row = RunRow(
        id=run.id,
        name=run.name,
        folder=str(run.folder),
        target=run.target,
        started_at=run.created_at,
        duration=verdict.duration,
        cause=verdict.cause,
        queued=any(NodeModel(it).is_queued for it in recordings if it.place.node == verdict.node),
        out_of_reach=any(found.first(OutOfReach) for found in recordings),
        hides_a_kill=verdict.cause == "ok" and any(hides_a_kill(NodeModel(it)) for it in recordings),
        exit_code=verdict.exit_code,
        peak=verdict.peak,
        nodes=sorted({recording.place.node for recording in recordings}),
        command=recordings[0].metadata["command"] if recordings else [],
    )
    nodes = [NodeName(found.folder.name, found.place.node) for found in recordings]
    return Overview(
        row, verdict.summary, sorted(nodes, key=lambda node: (node.name != verdict.node, node.name))
    )


def explained(diagnosis: Diagnosis) -> Explained:
    return Explained(diagnosis.verdict, diagnosis.sections)
