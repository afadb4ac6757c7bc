"""A node's intervals from its first sample to its last, from the recorder's summary or else the samples."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec

from tachograph.analysis import conditions, thresholds
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.series import Point, Span
from tachograph.analysis.summary.intervals import WINDOW_MS, Interval, Stepper, summarize
from tachograph.record import index, layout
from tachograph.record.sample_reader import SampleFile
from tachograph.record.sample_writer import SampleEncoder
from tachograph.record.tables import SUMMARY_TABLES, GpuSummary, Sample, Summary

_CACHE_NAME = "summary-v1"  # a change to what the columns mean needs a new number
_MANY_BYTES = 300_000  # of samples. Fewer are read sooner than NumPy is imported, and not worth a cache.


@cached
def intervals(node: NodeModel) -> list[Interval]:
    """In order of time: one for each half minute, and in the last minutes one for each sample."""
    return [*_summary(node), *last_intervals(node)]


@cached
def last_intervals(node: NodeModel) -> list[Interval]:
    """Those of the last minutes, for which no summary is read."""
    until_ms, stepper = _summarized_until_ms(node), Stepper(node.interval)
    steps = (stepper.step(it) for it in node.samples_alive if round(1000 * it.time) >= until_ms)
    return list(filter(None, steps))


@cached
def memory_series(node: NodeModel) -> list[Point]:
    """The job's memory in `node.samples_alive`, and its lowest and highest in each half minute."""
    points: dict[float, float] = {sample.time: sample.memory_seen for sample in node.samples_alive}
    for end_ms, job, _ in _summary(node):
        points[(end_ms - job.memory_low_ago_ms) / 1000] = job.memory_low
        points[(end_ms - job.memory_high_ago_ms) / 1000] = job.memory_high
    return sorted(points.items())


def tmpfs_series(node: NodeModel) -> list[Point]:
    """The size of the job's tmpfs files in `node.samples_alive`, and the lowest of each half minute."""
    points = {it.start: it.job.tmpfs_files for it in _summary(node)}
    points |= {sample.time: conditions.tmpfs_files(sample) for sample in node.samples_alive}
    return sorted((time, size) for time, size in points.items() if size is not None)


def overlapping(node: NodeModel, start: float, end: float) -> list[Interval]:
    """The intervals that have a part in a stretch."""
    ends = _ends(node)
    found = intervals(node)[bisect_right(ends, start) : bisect_left(ends, end) + 1]
    return [it for it in found if it.start < end]


def within(node: NodeModel, start: float, end: float) -> list[Interval]:
    """The intervals that lie wholly in a stretch."""
    return [it for it in overlapping(node, start, end) if start <= it.start and it.end <= end]


def samples_near(node: NodeModel, interval: Interval) -> list[Sample]:
    """Every sample from the start of an interval to half a minute on, for what a summary leaves out."""
    end = max(interval.end, interval.start + thresholds.SUMMARY_SECONDS)
    return [it for it in node.recording.samples.between(interval.start, end) if it.time >= interval.start]


def spans_of(found: Iterable[Interval], state: str) -> list[Span]:
    """The unbroken stretches of one of `intervals.STATES`, but for any inside one summarized half minute."""
    head, tail = (Summary._fields.index(f"{state}_{side}_ms") for side in ("head", "tail"))
    spans: list[list[int]] = []
    for end_ms, job, _ in found:
        start_ms, first, last = end_ms - job.duration_ms, job[head], job[tail]
        if first and spans and spans[-1][1] == start_ms:
            spans[-1][1] += first
        elif first:
            spans.append([start_ms, start_ms + first])
        if last and last < job.duration_ms:
            spans.append([end_ms - last, end_ms])
    return [Span(start / 1000, end / 1000) for start, end in spans]


@cached
def _ends(node: NodeModel) -> list[float]:
    return [it.end for it in intervals(node)]


def _summarized_until_ms(node: NodeModel) -> int:
    last = min(node.end, node.last_sample.time)
    return max(0, round(1000 * (last - thresholds.UNSUMMARIZED_SECONDS)) // WINDOW_MS * WINDOW_MS)


@cached
def _summary(node: NodeModel) -> list[Interval]:
    """What the recorder wrote. What that lacks is worked out from the samples, and kept in the index."""
    until_ms, recording = _summarized_until_ms(node), node.recording
    if not until_ms:
        return []
    written = _stored(SampleFile(recording.folder / layout.SUMMARY), until_ms)
    cache = index.folder_of(recording.folder) / _CACHE_NAME
    holes = list(_holes(written, until_ms))
    kept: list[Interval] = []
    with suppress(OSError):  # the index may be another user's
        kept = [
            it
            for it in _stored(SampleFile(cache), until_ms)
            if any(
                start <= it.start_ms < end and (it.end_ms <= end or end == until_ms) for start, end in holes
            )
        ]
    made: list[Interval] = []
    size = 0
    for start_ms, end_ms in _holes(sorted(written + kept, key=_start), until_ms):
        own = recording.samples.bytes_between(start_ms / 1000, end_ms / 1000)
        made += _from_samples(node, start_ms, end_ms, own)
        size += own
    if made and size > _MANY_BYTES:
        encoder = SampleEncoder(SUMMARY_TABLES)
        frames = (encoder.encode(it.end, it.tables) for it in sorted(kept + made, key=_start))
        index.write(cache, b"".join([encoder.header, *frames]))
    return sorted(written + kept + made, key=_start)


def _start(interval: Interval) -> int:
    return interval.start_ms


def _stored(file: SampleFile, until_ms: int) -> list[Interval]:
    if any(not set(table._fields) <= set(file.columns.get(table.__name__, ())) for table in SUMMARY_TABLES):
        return []  # a release that knew fewer columns wrote it
    found = (Interval(round(1000 * it.time), it.row(Summary), it.rows(GpuSummary)) for it in file)
    return [it for it in found if it.start_ms < until_ms]


def _holes(found: Iterable[Interval], until_ms: int) -> Iterator[tuple[int, int]]:
    """The stretches that none of them covers."""
    reached = 0
    for interval in found:
        if interval.start_ms > reached:
            yield reached, interval.start_ms
        reached = interval.end_ms
    if reached < until_ms:
        yield reached, until_ms


def _from_samples(node: NodeModel, start_ms: int, end_ms: int, size: int) -> Iterator[Interval]:
    file = node.recording.samples
    if size > _MANY_BYTES and find_spec("numpy"):  # a target's own Python may lack it
        from tachograph.analysis.summary import arrays

        return arrays.summarize(file, node.interval, start_ms, end_ms)
    return summarize(_up_to(file.since(start_ms / 1000), end_ms / 1000), node.interval)


def _up_to(samples: Iterable[Sample], end: float) -> Iterator[Sample]:
    """Up to the first at or after `end` that shows the job."""
    for sample in samples:
        yield sample
        if sample.time >= end and sample.memory_seen:
            return
