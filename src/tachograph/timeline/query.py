"""The query behind every chart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

from tachograph.common.errors import TachoError
from tachograph.diagnosis.verdict import Finding
from tachograph.record.run import Recording, StoredRun
from tachograph.timeline import markers, rows
from tachograph.timeline.heat_map import heat_map
from tachograph.timeline.model import GpuMeasure, Timeline
from tachograph.timeline.track import Track

MOST_GPUS = MOST_NODES = 16  # that are shown as rows
PIXELS = range(10, 8001)

_SHORTEST_SECONDS = 0.01
_LONGEST_SECONDS = 1e9
_PIXELS_PER_MARKER = 4


def timeline(
    run: StoredRun,
    recordings: list[Recording],
    start: float | None = None,
    end: float | None = None,
    pixels: int = 1000,
    *,
    findings: Sequence[Finding] = (),
    nodes: Sequence[str] | None = None,
    measure: GpuMeasure = "gpu_utilization",
) -> Timeline:
    """`start` and `end` are seconds into the run. `nodes` has the ids of those whose rows are wanted."""
    origin = recordings[0].started_at if recordings else run.created_at
    tracks = [Track(run, recording, origin) for recording in recordings]
    duration = round(max((track.end for track in tracks), default=0), 3)
    start = 0 if start is None else start
    end = max(duration, start + _SHORTEST_SECONDS) if end is None else end
    _check(start, end, pixels, measure)
    end = max(end, start + _SHORTEST_SECONDS)
    spacing = (end - start) / pixels * _PIXELS_PER_MARKER

    faults = [marker for track in tracks for marker in markers.faults(track)]
    gpu_count = len({(track.name, gpu.uuid) for track in tracks for gpu in track.gpus.values()})
    overview = None
    if gpu_count > MOST_GPUS or len(tracks) > MOST_NODES:
        overview = heat_map(tracks, start, end, pixels, measure, markers.within(faults, start, end, spacing))
        nodes = nodes or [overview.nodes[0].id]
    shown = _chosen(tracks, nodes) if nodes else tracks
    routine = [marker for track in shown for marker in markers.routine(track, start, end)]
    return Timeline(
        started_at=origin,
        duration=duration,
        is_running=any(track.is_running for track in tracks),
        gpu_count=gpu_count,
        nodes=[rows.node(track, start, end, pixels) for track in shown],
        markers=markers.within(
            [*faults, *routine, *markers.of_findings(tracks, findings)], start, end, spacing
        ),
        heat_map=overview,
    )


def _check(start: float, end: float, pixels: int, measure: str) -> None:
    if not -_LONGEST_SECONDS < start < end < _LONGEST_SECONDS:
        raise TachoError(
            f"{start} to {end} is no stretch of the run: give seconds, with the start before the end"
        )
    if pixels not in PIXELS:
        raise TachoError(f"cannot draw {pixels} pixels: ask for {PIXELS[0]} to {PIXELS[-1]}")
    if measure not in get_args(GpuMeasure):
        raise TachoError(f"the heat map has no {measure!r}: choose {' or '.join(get_args(GpuMeasure))}")


def _chosen(tracks: list[Track], ids: Sequence[str]) -> list[Track]:
    by_id = {track.id: track for track in tracks}
    if len(set(ids)) > MOST_NODES:
        raise TachoError(f"the rows of {len(set(ids))} nodes are too many: choose up to {MOST_NODES}")
    if unknown := [each for each in ids if each not in by_id]:
        raise TachoError(f"this run has no node with the id {unknown[0]!r}: choose one from its timeline")
    return [by_id[each] for each in dict.fromkeys(ids)]
