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

DEFAULT_PIXELS = 1000

_MAX_GPUS = _MAX_NODES = 16  # that are shown as rows; a larger run gets a heat map
_PIXEL_RANGE = range(10, 8001)
_MIN_SPAN_SECONDS = 0.01
_MAX_TIME_SECONDS = 1e9  # from the run's start, either way
_PIXELS_PER_MARKER = 4  # closer ones are drawn as one


def timeline(
    run: StoredRun,
    recordings: list[Recording],
    start: float | None = None,
    end: float | None = None,
    pixels: int = DEFAULT_PIXELS,
    *,
    findings: Sequence[Finding] = (),
    nodes: Sequence[str] | None = None,
    measure: GpuMeasure = "gpu_utilization",
    blamed: str | None = None,
) -> Timeline:
    """The run's timeline from `start` to `end`, in seconds into the run, thinned to `pixels`.

    `nodes` has the ids of the nodes whose rows are wanted, and `measure` is what a heat map shows of each
    GPU. The node with the name `blamed` comes first.
    """
    origin = recordings[0].started_at if recordings else run.created_at
    tracks = [Track(run, recording, origin) for recording in recordings]
    tracks.sort(key=lambda track: track.name != blamed)
    duration = round(max((track.end for track in tracks), default=0), 3)
    start = 0 if start is None else start
    end = max(duration, start + _MIN_SPAN_SECONDS) if end is None else end
    _check(start, end, pixels, measure)
    end = max(end, start + _MIN_SPAN_SECONDS)
    spacing = (end - start) / pixels * _PIXELS_PER_MARKER

    faults = [marker for track in tracks for marker in markers.faults(track)]
    gpu_count = len({(track.name, gpu.uuid) for track in tracks for gpu in track.gpus.values()})
    overview = None
    if gpu_count > _MAX_GPUS or len(tracks) > _MAX_NODES:
        overview = heat_map(
            tracks, start, end, pixels, measure, markers.within(faults, start, end, spacing), blamed
        )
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
    if not -_MAX_TIME_SECONDS < start < end < _MAX_TIME_SECONDS:
        raise TachoError(
            f"{start} to {end} is no stretch of the run: give seconds, with the start before the end"
        )
    if pixels not in _PIXEL_RANGE:
        raise TachoError(f"cannot draw {pixels} pixels: ask for {_PIXEL_RANGE[0]} to {_PIXEL_RANGE[-1]}")
    if measure not in get_args(GpuMeasure):
        raise TachoError(f"the heat map has no {measure!r}: choose {' or '.join(get_args(GpuMeasure))}")


def _chosen(tracks: list[Track], ids: Sequence[str]) -> list[Track]:
    by_id = {track.id: track for track in tracks}
    if len(set(ids)) > _MAX_NODES:
        raise TachoError(f"the rows of {len(set(ids))} nodes are too many: choose up to {_MAX_NODES}")
    if unknown := [each for each in ids if each not in by_id]:
        raise TachoError(f"this run has no node with the id {unknown[0]!r}: choose one from its timeline")
    return [by_id[each] for each in dict.fromkeys(ids)]
