"""A trace for ui.perfetto.dev, in the Trace Event Format. Each recorder is a "process" of the trace."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import polars as pl

from tachograph.diagnosis.diagnose import diagnose
from tachograph.export import frames
from tachograph.record.run import Recording, StoredRun
from tachograph.timeline import markers
from tachograph.timeline.track import Track

# Beside the container's, unless all are asked for. Each counter is a track, and a thousand would be no view.
_USUAL = (
    *("host_memory_used", "host_memory_available", "host_memory_percent", "host_cpu_percent"),
    *("gpu_utilization", "gpu_memory_used", "gpu_job_memory", "process_memory", "process_cpu_percent"),
)
_GAP_RESOLUTION = 1 / 4000  # of the run

_Slice = tuple[str, str, float, float | None, str]  # kind, label, start, end and text


def write_perfetto(
    run: StoredRun, recordings: list[Recording], destination: BinaryIO, everything: bool
) -> None:
    origin, verdict = recordings[0].started_at if recordings else run.created_at, diagnose(run, recordings)
    about = {"run": run.id, "name": run.name, "started_at": origin, "verdict": verdict.summary}
    destination.write(b'{"metadata":%s,"traceEvents":[' % json.dumps(about).encode())
    tracks = [Track(run, recording, origin) for recording in recordings]
    findings, separator = list(markers.of_findings(tracks, verdict.findings)), b"\n"
    for number, track in enumerate(tracks, 1):
        own = [*markers.faults(track), *markers.routine(track, 0, track.end)]
        own += [finding for finding in findings if finding.node == track.id]
        slices: list[_Slice] = [(each.kind, each.label, each.time, each.end, each.text) for each in own]
        points = track.points(0, track.end, max(1, track.end * _GAP_RESOLUTION), is_detailed=False)
        slices += [("gap", "no samples", gap.start, gap.end, "") for gap in track.gaps(points, 0, track.end)]
        if queue := track.queue(0, track.end):
            slices.append(("wait", "queued", queue.start, queue.end, ""))
        for event in chain(_events(number, track.name, slices), _endings(number, track)):
            destination.write(separator + json.dumps(event).encode())
            separator = b",\n"
        for part in frames.parts([track.recording], everything):
            destination.write(_counters(part, number, origin, everything).encode())
    destination.write(b"\n]}\n")


def _events(number: int, node: str, slices: list[_Slice]) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "pid": number, "name": "process_name", "args": {"name": frames.as_unicode(node)}}
    threads: dict[str, int] = {}
    for kind, label, start, end, text in slices:
        # Slices on one thread must nest, and findings need not.
        thread = label if kind == "finding" else f"{kind}s"
        where = {"pid": number, "tid": threads.setdefault(thread, number * 100 + 100_000 + len(threads))}
        when = {"ph": "i", "s": "t"} if end is None else {"ph": "X", "dur": round((end - start) * 1e6)}
        words = {"cat": kind, "name": frames.as_unicode(label), "args": {"text": frames.as_unicode(text)}}
        yield {**where, **when, "ts": round(start * 1e6), **words}
    for thread, thread_id in threads.items():
        yield {"ph": "M", "pid": number, "tid": thread_id, "name": "thread_name", "args": {"name": thread}}


def _endings(number: int, track: Track) -> Iterator[dict[str, Any]]:
    """Or a process would seem to hold its memory for the rest of the run."""
    for process in track.recording.processes.values():
        if process.ended is not None:
            for metric in ("process_memory", "process_cpu_percent"):
                when, name = round((track.offset + process.ended) * 1e6), f"{metric} {process.pid}"
                yield {"ph": "C", "pid": number, "ts": when, "name": name, "args": {"value": 0}}


def _counters(part: pl.DataFrame, number: int, origin: float, everything: bool) -> str:
    """A counter holds its value, so only changes are written."""
    if not everything:
        part = part.filter((pl.col("scope") == "container") | pl.col("metric").is_in(_USUAL))
    value, series = pl.col("value"), ("scope", "id", "metric")
    changes = part.filter(value.ne_missing(value.shift()).over(series) | pl.struct(series).is_last_distinct())
    event = pl.struct(
        ph=pl.lit("C"),
        pid=pl.lit(number),
        ts=((pl.col("time") - origin) * 1000).round().clip(0).cast(pl.Int64) * 1000,
        name=pl.concat_str("metric", pl.col("id").replace("", None), separator=" ", ignore_nulls=True),
        args=pl.struct(value),
    )
    return str(changes.select((",\n" + event.struct.json_encode()).str.join("")).item())
