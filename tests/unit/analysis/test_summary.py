"""The summary of a record: its two makers agree, and a reader fills in whatever it lacks."""

import os
import random
import shutil
from pathlib import Path

import pytest

from tachograph.analysis.node import NodeModel
from tachograph.analysis.summary import arrays, reader
from tachograph.analysis.summary.intervals import summarize
from tachograph.common.units import GIB, MIB
from tachograph.record import layout
from tachograph.record.run import StoredRun
from tachograph.record.sample_reader import SampleFile
from tachograph.record.tables import Cgroup, Gpu, Host, JobTotals, Neighbours, Process, Pss, Sample, Summary
from tests.helpers.records import Record

LEVELS = {
    Process: {
        "state": list(map(ord, "RSSSDT")),
        "threads": [1, 2],
        "fds": [3, 4],
        "waits_on_fuse": [None, 1],
        "thread_is_runnable": [None, None, 1],
    },
    JobTotals: {"memory": [0, GIB, GIB, GIB + MIB, 2 * GIB, 3 * GIB]},
    Host: {"memory_available": [GIB, 7 * GIB, 50 * GIB], "memory_total": [100 * GIB]},
    Cgroup: {
        "memory_current": [GIB, 4 * GIB],
        "memory_file": [0, GIB],
        "memory_shmem": [0, GIB],
        "memory_max": [4 * GIB],
        "memory_level": [0, 1],
        "cpu_quota_usec": [33_333, 200_000],
        "cpu_period_usec": [100_000],
    },
    Neighbours: {"present": [0, 1]},
    Pss: {"sweep": range(9), "anon": [MIB, GIB], "pss_anon": [MIB, 99 * MIB]},
    Gpu: {
        "utilization": [0, 0, 0, 13, 99],
        "job_processes": [0, 1],
        "clock_reasons": [0, 1, 4, 0x40],
        "sm_clock_mhz": [0, 600, 1900],
        "sm_clock_max_mhz": [1980],
    },
}
COUNTERS = {
    JobTotals: {"cpu_ms": 90, "io_bytes": 9, "output_bytes": 9},
    Host: {"cpu_busy_ms": 999, "cpu_total_ms": 999, "pressure_memory_usec": 300_000},
    Cgroup: {"cpu_nr_throttled": 9, "cpu_throttled_usec": 999_999},
}


def wandering_samples(seed, count):
    """Each column stays put for a while, and is sometimes unknown. Some samples are late."""
    rng, time = random.Random(seed), 0

    def changed(table, row):
        name = rng.choice([*LEVELS[table], *COUNTERS.get(table, ())])
        if name in LEVELS[table]:
            value = rng.choice(LEVELS[table][name])
        else:
            value = (getattr(row, name) or 0) + rng.randrange(COUNTERS[table][name])
        new = row._replace(**{name: None if rng.random() < 0.05 else value})
        return new if any(it is not None for it in new) else row

    def first(table):
        return table(**{name: levels[-1] for name, levels in LEVELS[table].items()})

    tables = {table: {0: first(table)} for table in LEVELS}
    for _ in range(count):
        tables = {table: dict(rows) for table, rows in tables.items()}
        for table in rng.choices(list(LEVELS), k=rng.choice([0, 0, 1, 9])):
            key = rng.randrange(3) if table in (Process, Pss, Gpu) else 0
            tables[table][key] = changed(table, tables[table].get(key) or first(table))
            if key and rng.random() < 0.1:
                del tables[table][key]
        time += rng.choices([1000, 1003, 100, 0, 9000, 70_000], [60, 20, 10, 1, 2, 1])[0]
        yield Sample(time / 1000, tables)


def written(folder, samples):
    record = Record(folder)
    for sample in samples:
        record.append(sample)
    return record


def node_of(record):
    return NodeModel(StoredRun.open(record.run_folder).recordings()[0])


@pytest.fixture
def record(tmp_path):
    """An hour and a half, with samples enough for NumPy and a cache."""
    record, rng = Record(tmp_path / "run"), random.Random(0)
    for time in range(5400):
        workers = {key: GIB + rng.randrange(GIB) for key in range(1, 9)}
        record.sample(time, workers=workers, top={"state": ord(rng.choice("RD"))})
    return record


def test_numpy_and_the_recorder_make_the_same_summary(tmp_path):
    seen = set()
    for seed in range(4):
        file = SampleFile(f"{written(tmp_path / str(seed), wandering_samples(seed, 2500)).folder}/samples")
        expected = list(summarize(file, 1))
        assert list(arrays.summarize(file, 1, 0, 10**9)) == expected
        seen.update(name for it in expected for name, value in it.job._asdict().items() if value)
    assert seen == set(Summary._fields)


def test_whatever_the_summary_lacks_comes_from_the_samples(record, monkeypatch):
    monkeypatch.setattr(arrays, "_PART_BYTES", 50_000)
    expected, path = reader.intervals(node_of(record)), Path(record.folder, layout.SUMMARY)
    assert [it.start for it in expected] == [0, *(it.end for it in expected[:-1])] and expected[
        -1
    ].end == 5399
    whole = path.read_bytes()
    middle = len(whole) // 2
    for content in (
        whole[:middle],  # as after SIGKILL, or in a copy that lags
        whole[:middle] + bytes(9) + whole[middle + 9 :],
        whole.replace(b'"signs"', b'"other"'),
        b"",
    ):
        path.write_bytes(content)
        assert reader.intervals(node_of(record)) == expected
        shutil.rmtree(record.run_folder / layout.INDEX, ignore_errors=True)


def test_a_summary_that_had_to_be_made_is_kept_and_extended(record, monkeypatch):
    expected = reader.intervals(node_of(record))
    assert not (record.run_folder / layout.INDEX).exists()
    os.unlink(f"{record.folder}/{layout.SUMMARY}")
    assert reader.intervals(node_of(record)) == expected
    monkeypatch.delattr(arrays, "summarize")
    assert reader.intervals(node_of(record)) == expected
    for time in range(5400, 5800):
        record.sample(time)
    later = reader.intervals(node_of(record))
    assert sum(it.job.duration_ms for it in later) == 5_799_000 and later[:100] == expected[:100]


def test_a_store_that_cannot_be_written_and_a_python_without_numpy_give_the_same(record, monkeypatch):
    expected = reader.intervals(node_of(record))
    os.unlink(f"{record.folder}/{layout.SUMMARY}")
    (record.run_folder / layout.INDEX).touch()  # in the folder's way, since no mode stops root
    assert reader.intervals(node_of(record)) == expected
    monkeypatch.setattr(reader, "find_spec", lambda name: None)
    monkeypatch.delattr(arrays, "summarize")
    assert reader.intervals(node_of(record)) == expected


def test_the_memory_series_has_every_half_minutes_lowest_and_highest(record):
    every = [(sample.time, sample.memory_seen) for sample in node_of(record).recording.samples]
    series = set(reader.memory_series(node_of(record)))
    windows = [every[first : first + 30] for first in range(1, len(every), 30)]
    assert {pick(window, key=lambda it: it[1]) for window in windows for pick in (min, max)} <= series
    assert set(every[-300:]) <= series < set(every)
