"""A run in brief: its row in `tacho ls` and in the dashboard's list, and what heads its page."""

from __future__ import annotations

from dataclasses import dataclass, field

from tachograph.analysis.episodes.stall import is_hung
from tachograph.analysis.gpu_hours import gpu_hours
from tachograph.analysis.kills import hides_a_kill
from tachograph.analysis.node import NodeModel
from tachograph.dashboard.nodes import NodeName
from tachograph.diagnosis.diagnose import Diagnosis, diagnose
from tachograph.diagnosis.sections import Section
from tachograph.diagnosis.verdict import NO_FAILURE, Peak, Verdict
from tachograph.gpus.state import user_name
from tachograph.record import attempts
from tachograph.record.events import OutOfReach
from tachograph.record.run import Recording, StoredRun

_HOUR_DECIMALS = 6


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
    hung: bool = False  # its cause is `running`, but none of its nodes has made progress for a long time
    summary: str = ""
    node: str | None = None  # that the verdict is about
    user: str = ""  # who owns the run's folder
    tags: list[str] = field(default_factory=list)
    attempt: int = 1
    gpu_hours: float = 0
    idle_gpu_hours: float = 0
    gpu_hours_by_node: dict[str, dict[str, float]] = field(default_factory=dict)  # "held" and "idle"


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
    by_node = _gpu_hours_by_node(recordings)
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
        hung=verdict.cause == "running" and is_hung(map(NodeModel, recordings)),
        summary=verdict.summary,
        node=verdict.node,
        user=user_name(run.folder.lstat().st_uid),
        tags=list(dict.fromkeys(tag for it in recordings for tag in it.metadata.get("tags") or ())),
        attempt=(attempts.read(run.folder) or attempts.Attempt()).number,
        gpu_hours=round(sum(it["held"] for it in by_node.values()), _HOUR_DECIMALS),
        idle_gpu_hours=round(sum(it["idle"] for it in by_node.values()), _HOUR_DECIMALS),
        gpu_hours_by_node=by_node,
    )
    nodes = [NodeName(found.folder.name, found.place.node) for found in recordings]
    return Overview(
        row, verdict.summary, sorted(nodes, key=lambda node: (node.name != verdict.node, node.name))
    )


def _gpu_hours_by_node(recordings: list[Recording]) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = {}
    for node in map(NodeModel, recordings):
        if (hours := gpu_hours(node)).held:
            total = found.setdefault(node.name, {})
            for name, amount in hours._asdict().items():
                total[name] = round(total.get(name, 0) + amount, _HOUR_DECIMALS)
    return found


def blamed_node(verdict: Verdict | RunRow) -> str | None:
    return None if verdict.cause in NO_FAILURE else verdict.node


def explained(diagnosis: Diagnosis) -> Explained:
    return Explained(diagnosis.verdict, diagnosis.sections)
