"""A trace for ui.perfetto.dev, in the Trace Event Format. Each recorder is a "process" of the trace."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import polars as pl

from tachograph.diagnosis.diagnose import diagnose
from tachograph.export import dataframes
from tachograph.record.run import Recording, StoredRun
from tachograph.timeline import markers
from tachograph.timeline.track import Track

# Written with the container's, unless all are asked for. Each is a track, and a thousand cannot be read.
_DEFAULT_METRICS = (
    *("host_memory_used", "host_memory_available", "host_memory_percent", "host_cpu_percent"),
    *("gpu_utilization", "gpu_memory_used", "gpu_job_memory", "process_memory", "process_cpu_percent"),
)
_GAP_RESOLUTION_SHARE = 1 / 4000  # of the run
_MIN_GAP_RESOLUTION_SECONDS = 1
_FIRST_THREAD_ID = 100_000  # above every process id of the trace
_THREAD_IDS_PER_NODE = 100


class _Slice(NamedTuple):
    kind: str
    label: str
    start: float
    end: float | None  # None for an instant
    text: str = ""


def write_perfetto(
    run: StoredRun, recordings: list[Recording], destination: BinaryIO, everything: bool
) -> None:
    origin, verdict = recordings[0].started_at if recordings else run.created_at, diagnose(run, recordings)
    metadata = {"run": run.id, "name": run.name, "started_at": origin, "verdict": verdict.summary}
    destination.write(b'{"metadata":%s,"traceEvents":[' % json.dumps(metadata).encode())
    tracks = [Track(run, recording, origin) for recording in recordings]
    findings, separator = list(markers.of_findings(tracks, verdict.findings)), b"\n"
    for number, track in enumerate(tracks, 1):
        own = [*markers.faults(track), *markers.routine(track, 0, track.end)]
        own += [finding for finding in findings if finding.node == track.id]
        slices = [_Slice(each.kind, each.label, each.time, each.end, each.text) for each in own]
        step = max(_MIN_GAP_RESOLUTION_SECONDS, track.end * _GAP_RESOLUTION_SHARE)
        points = track.points(0, track.end, step, is_detailed=False)
        slices += [
            _Slice("gap", "no samples", gap.start, gap.end) for gap in track.gaps(points, 0, track.end)
        ]
        if queue := track.queue(0, track.end):
            slices.append(_Slice("wait", "queued", queue.start, queue.end))
        for event in chain(_events(number, track.name, slices), _final_zeros(number, track)):
            destination.write(separator + json.dumps(event).encode())
            separator = b",\n"
        for part in dataframes.parts([track.recording], everything):
            destination.write(_counters(part, number, origin, everything).encode())
    destination.write(b"\n]}\n")


def _events(number: int, node: str, slices: list[_Slice]) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "pid": number, "name": "process_name", "args": {"name": dataframes.as_unicode(node)}}
    threads: dict[str, int] = {}
    first_thread_id = _FIRST_THREAD_ID + number * _THREAD_IDS_PER_NODE
    for kind, label, start, end, text in slices:
        # Slices on one thread must nest, and findings need not.
        thread = label if kind == "finding" else f"{kind}s"
        where = {"pid": number, "tid": threads.setdefault(thread, first_thread_id + len(threads))}
        when = {"ph": "i", "s": "t"} if end is None else {"ph": "X", "dur": round((end - start) * 1e6)}
        labels = {
            "cat": kind,
            "name": dataframes.as_unicode(label),
            "args": {"text": dataframes.as_unicode(text)},
        }
        yield {**where, **when, "ts": round(start * 1e6), **labels}
    for thread, thread_id in threads.items():
        yield {"ph": "M", "pid": number, "tid": thread_id, "name": "thread_name", "args": {"name": thread}}


def _final_zeros(number: int, track: Track) -> Iterator[dict[str, Any]]:
    """A 0 on each ended process's counters, which would otherwise keep their value to the run's end."""
    for process in track.recording.processes.values():
        if process.ended is not None:
            for metric in ("process_memory", "process_cpu_percent"):
                when, name = round((track.offset + process.ended) * 1e6), f"{metric} {process.pid}"
                yield {"ph": "C", "pid": number, "ts": when, "name": name, "args": {"value": 0}}


def _counters(part: pl.DataFrame, number: int, origin: float, everything: bool) -> str:
    """The part's counter events as JSON. A counter holds its value, so only changes are written."""
    if not everything:
        part = part.filter((pl.col("scope") == "container") | pl.col("metric").is_in(_DEFAULT_METRICS))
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
