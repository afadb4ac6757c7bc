"""What happened at a moment: kills, exits, GPU errors, findings and the job's own marks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tachograph.analysis.kills import monitors, oom_kills
from tachograph.analysis.kills.model import Kill
from tachograph.analysis.node import NodeModel
from tachograph.analysis.series import increase
from tachograph.diagnosis import wording
from tachograph.diagnosis.verdict import ABOUT_TIME, Finding
from tachograph.record.events import (
    GpuLost,
    JobExited,
    ProcessEnded,
    XidReported,
)
from tachograph.record.marks import read_marks
from tachograph.record.metrics import TOP_PROCESS
from tachograph.timeline.model import Marker
from tachograph.timeline.track import Track

_SETTLING_SECONDS = 5  # later samples change nothing about a kill
_LABELS = {
    "child_oom_kill": "Worker's OOM kill",
    "cow_growth": "Copy-on-write growth",
    "nan_loss": "NaN loss",
}

# Telling whose a kill was takes far longer than the rest of a query.
_kills_found: dict[Path, tuple[object, list[Kill]]] = {}


def faults(track: Track) -> list[Marker]:
    kills = _kills(track)
    killed = {kill.process.pid for kill in kills if kill.process}
    return [
        *(_of_kill(track, kill) for kill in kills),
        *_gpu_errors(track),
        *(marker for marker in _exits(track, is_fault=True) if marker.pid not in killed),
    ]


def routine(track: Track, start: float, end: float) -> Iterator[Marker]:
    yield from _exits(track, is_fault=False)
    for time, text in read_marks(track.recording):
        if start <= time + track.offset <= end:
            yield Marker("mark", _on_axis(track, time), None, track.id, text, text)


def of_findings(tracks: list[Track], findings: Sequence[Finding]) -> Iterator[Marker]:
    """A marker for each episode of each finding."""
    by_name = {track.name: track for track in reversed(tracks)}
    for finding in findings:
        if track := by_name.get(finding.node):
            label = _LABELS.get(finding.kind) or _label(finding.kind)
            shows: Literal["time", "growth", "gpu-growth"] = (
                "time" if finding.kind in ABOUT_TIME else "growth"
            )
            shows = "gpu-growth" if finding.kind == "gpu_memory_growth" else shows
            for it in finding.episodes:
                end = it.end if it.end > it.start else None
                yield Marker("finding", it.start, end, track.id, label, finding.summary, shows=shows)


def _label(kind: str) -> str:
    first, *rest = kind.split("_")
    return " ".join([first.upper() if first in ("cpu", "gpu") else first.capitalize(), *rest])


def within(markers: Iterable[Marker], start: float, end: float, step: float) -> list[Marker]:
    """The markers of a stretch, in order. Of several alike within a `step`, the first stands for all."""
    groups: dict[object, list[Marker]] = {}
    for marker in sorted(markers, key=lambda marker: marker.time):
        if marker.time <= end and (marker.end or marker.time) >= start:
            likeness = marker.label if marker.kind in ("finding", "xid") else marker.is_fault
            groups.setdefault((marker.node, marker.kind, likeness, marker.time // step), []).append(marker)
    return [replace(group[0], count=len(group)) if group[1:] else group[0] for group in groups.values()]


def _kills(track: Track) -> list[Kill]:
    recording, node = track.recording, NodeModel(track.recording)
    signs = node.kernel_kill_times
    has_kernel_kills = bool(signs or increase(node.cgroup_at_start.oom_kill, node.cgroup_at_exit.oom_kill))
    signs += [it.time for it in recording.events_of(ProcessEnded) if it.id != TOP_PROCESS and it.status != 0]
    if not signs and not has_kernel_kills:
        return []
    state = len(recording.events), min(track.index.last_time, max(signs, default=0) + _SETTLING_SECONDS)
    known = _kills_found.get(recording.folder)
    if not known or known[0] != state:
        find = oom_kills if has_kernel_kills else monitors.kills  # which spares reading the samples
        known = _kills_found[recording.folder] = state, find(node)
    return known[1]


def _of_kill(track: Track, kill: Kill) -> Marker:
    label, pid = "OOM kill", kill.process.pid if kill.process else None
    text = f"{wording.killer(kill)} killed {wording.victim(kill)}: out of memory."
    if not kill.is_job:
        label, text = "OOM kill nearby", "The kernel killed a process that is not known to be the job's."
    return Marker("kill", _on_axis(track, kill.time), None, track.id, label, text, pid, kill.is_job)


def _gpu_errors(track: Track) -> Iterator[Marker]:
    for event in track.recording.events:
        if isinstance(event, XidReported):
            label, text = f"Xid {event.xid}", f"GPU {event.id} reported Xid {event.xid}."
        elif isinstance(event, GpuLost):
            label, text = "GPU lost", f"The driver can no longer reach GPU {event.id}."
        else:
            continue
        yield Marker("xid", _on_axis(track, event.time), None, track.id, label, text, is_fault=True)


def _exits(track: Track, is_fault: bool) -> Iterator[Marker]:
    ends = (event for event in track.recording.events if isinstance(event, (JobExited, ProcessEnded)))
    if is_fault and not any(end.status for end in ends):
        return
    for key, process in NodeModel(track.recording).processes.items():
        status = process.status
        if process.ended is not None and bool(status) == is_fault:
            how = "ended" if status is None else f"exited with code {status}"
            how = f"was ended by {wording.signal_name(-status)}" if status and status < 0 else how
            label, time = "Job exit" if key == TOP_PROCESS else "Worker exit", _on_axis(track, process.ended)
            yield Marker(
                "exit", time, None, track.id, label, f"{process.label} {how}.", process.pid, is_fault
            )


def _on_axis(track: Track, time: float) -> float:
    """A node's time on the run's axis. A kill is logged just after the exit, and must not fall off."""
    return round(min(track.offset + time, track.end), 3)
