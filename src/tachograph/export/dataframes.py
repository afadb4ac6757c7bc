"""A run's metrics as polars frames with a row for each known value, a part at a time so that any run fits."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from tachograph.record.events import DiskFound, GpuFound, ProcessStarted
from tachograph.record.run import Recording
from tachograph.record.sample_arrays import Floats, Integers, Samples
from tachograph.record.tables import Disk, Gpu, Process
from tachograph.timeline import metrics

SCOPES = ("container", "host", "gpu", "process")
LABELS = dict.fromkeys(("node", "scope", "id", "metric"), pl.String)
NO_ROWS = pl.DataFrame(schema={"time": pl.Float64, **LABELS, "value": pl.Float64})  # Unix seconds

# These bound the memory that one part takes.
_MAX_PART_SAMPLES = 2048  # of all recorders together
_MIN_PART_SAMPLES = 128  # of each recorder, since every read has a fixed cost
_MAX_PART_ROWS = 500_000

_MARGIN_SECONDS = 1  # read beyond a part's ends, so that rounding loses no sample
_HALF_TICK_SECONDS = 0.0005  # times are stored in whole milliseconds


class _Group(NamedTuple):
    """The metrics of one table. Each array has an entry for each of its rows in each sample."""

    scope: str
    ids: dict[int, str]  # by key
    samples: Integers  # of each entry
    keys: Integers
    values: metrics.Metrics


def whole(recordings: list[Recording], everything: bool = False) -> pl.DataFrame:
    """All of `parts` as one frame."""
    return pl.concat([NO_ROWS, *parts(recordings, everything)])


def parts(
    recordings: list[Recording], everything: bool = False, scopes: Collection[str] = SCOPES
) -> Iterator[pl.DataFrame]:
    """The rows in order of time. Scope `container` has the published set, unless `everything`."""
    ends = [_last_sampled_at(each) for each in recordings]
    count = max(_MIN_PART_SAMPLES, _MAX_PART_SAMPLES / max(1, len(recordings)))
    span = count * min((each.metadata["interval"] for each in recordings), default=1)
    start = min((each.started_at for each in recordings), default=0)
    while remaining := [each for each, end in zip(recordings, ends) if end >= start - _MARGIN_SECONDS]:
        end = max(start, min(each.started_at for each in remaining)) + span
        current = [each for each in remaining if each.started_at < end]
        yield from _merged([(each, start, end) for each in current], everything, scopes)
        start = end


def latest(recording: Recording, scopes: Collection[str]) -> pl.DataFrame:
    """The values of the last sample."""
    last = _last_sampled_at(recording)
    return pl.concat([NO_ROWS, *_merged([(recording, last - _HALF_TICK_SECONDS, math.inf)], False, scopes)])


def as_unicode(text: str) -> str:
    """The text with any undecodable bytes escaped. Names that came from the kernel may hold any bytes."""
    return text.encode(errors="backslashreplace").decode()


def _last_sampled_at(recording: Recording) -> float:
    """The Unix time of its last sample, or of its start if it has none."""
    return recording.started_at + (recording.samples.last_time or 0)


def _merged(
    stretches: list[tuple[Recording, float, float]], everything: bool, scopes: Collection[str]
) -> Iterator[pl.DataFrame]:
    """The rows of each recorder between two Unix times, merged in order of time."""
    labels: list[tuple[str, ...]] = []
    found: list[tuple[Floats, Integers, Floats]] = []
    for recording, start, end in stretches:
        origin, node = recording.started_at, as_unicode(recording.place.node)
        samples = Samples(recording.samples, start - origin - _MARGIN_SECONDS, end - origin + _MARGIN_SECONDS)
        times = origin + samples.times
        is_wanted = (start <= times) & (times < end)
        for scope, ids, of_sample, keys, values in _groups(recording, samples, everything, scopes):
            named = sorted(ids.keys() & set(np.unique(keys).tolist()))
            table = np.array(list(values.values())).reshape(len(values), len(keys)).T
            is_kept = is_wanted[of_sample] & np.isin(keys, named)
            entries, columns = np.nonzero(~np.isnan(table) & is_kept[:, None])
            series = len(labels) + np.searchsorted(named, keys)[entries] * len(values) + columns
            found.append((times.round(3)[of_sample[entries]], series, table[entries, columns]))
            labels += [(node, scope, ids[key], metric) for key in named for metric in values]
    if not labels:
        return
    times, series, amounts = map(np.concatenate, zip(*found))
    order, names = np.argsort(times, kind="stable"), pl.DataFrame(labels, LABELS, orient="row")
    for rows in np.split(order, range(_MAX_PART_ROWS, len(order), _MAX_PART_ROWS)):
        yield names[series[rows]].with_columns(time=times[rows], value=amounts[rows]).select(NO_ROWS.columns)


def _groups(
    recording: Recording, samples: Samples, everything: bool, scopes: Collection[str]
) -> Iterator[_Group]:
    each, zeros = np.arange(len(samples.times)), np.zeros(len(samples.times), np.int64)
    if "container" in scopes:
        chosen = metrics.container(samples) if everything else metrics.published(recording, samples)
        yield _Group("container", {0: ""}, each, zeros, chosen)
    if "host" in scopes:
        yield _Group("host", {0: ""}, each, zeros, metrics.host(samples))
    mounts = {disk.id: disk.mount for disk in recording.events_of(DiskFound)}
    uuids = {gpu.id: gpu.uuid for gpu in recording.events_of(GpuFound) if gpu.uuid is not None}
    pids = {process.id: str(process.pid) for process in recording.events_of(ProcessStarted)}
    for scope, table, names, derive in (
        ("host", Disk, mounts, metrics.disks),
        ("gpu", Gpu, uuids, metrics.gpus),
        ("process", Process, pids, metrics.processes),
    ):
        if scope in scopes:
            ids = {key: as_unicode(name) for key, name in names.items()}
            yield _Group(scope, ids, samples[table].samples, samples[table].keys, derive(samples))
