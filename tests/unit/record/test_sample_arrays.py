"""The array decoder against the plain reader."""

import math
import random
from collections import namedtuple

import numpy as np
import pytest

from tachograph.record.sample_arrays import Samples
from tachograph.record.sample_reader import SampleFile
from tachograph.record.sample_writer import SampleWriter
from tachograph.record.tables import TABLES, Cgroup, Disk, Gpu, Host, Process
from tachograph.timeline import metrics


def write_at_random(path, rng, count=300):
    writer, tables = SampleWriter(str(path)), {table: {} for table in (Cgroup, Host, Process, Gpu)}

    def value(old):
        return rng.choice(
            [old, old, old, None, 0, rng.randrange(200), 4096 * rng.randrange(2**30), 2**45 + 1]
        )

    for number in range(count):
        for table, rows in tables.items():
            keys = {key for key in rows if rng.random() < 0.9} | {rng.choice([0, 0, 1, 2, 7, 500, number])}
            tables[table] = {key: table(*map(value, rows.get(key, table()))) for key in keys}
        writer.append(number * 0.7, dict(tables) if rng.random() < 0.95 else {})


def assert_same(file, tables=TABLES):
    expected, decoded = list(file), Samples(file, 0, math.inf)
    assert decoded.times.tolist() == [sample.time for sample in expected]
    for table in tables:
        rows = sorted(
            (key, at, row) for at, each in enumerate(expected) for key, row in each.rows(table).items()
        )
        assert list(zip(decoded[table].keys, decoded[table].samples)) == [row[:2] for row in rows]
        for column in table._fields:
            values = np.array([getattr(row, column) for _, _, row in rows], float)
            np.testing.assert_array_equal(decoded[table][column], values)
    return expected, decoded


@pytest.mark.parametrize("seed", range(3))
def test_it_decodes_what_the_plain_reader_does_even_from_a_damaged_file(tmp_path, seed):
    path, rng = tmp_path / "samples", random.Random(seed)
    write_at_random(path, rng)
    assert len(assert_same(SampleFile(path))[0]) == 300
    content = bytearray(path.read_bytes())
    for _ in range(3):
        content[rng.randrange(2000, len(content))] ^= 0x55
    (tmp_path / "damaged").write_bytes(content[:-3])
    file = SampleFile(tmp_path / "damaged")
    survivors, _ = assert_same(file)
    assert 0 < len(survivors) < 300
    assert file.last_time == survivors[-1].time


def test_derived_values_agree_with_those_that_the_verdict_uses(tmp_path):
    write_at_random(tmp_path / "samples", random.Random(0))
    expected, decoded = assert_same(SampleFile(tmp_path / "samples"), [])
    container, processes = metrics.container(decoded), decoded[Process]
    for name, own in (("cgroup_memory_working_set", "working_set"), ("cgroup_cpu_quota_cpus", "quota_cpus")):
        values = [getattr(sample.row(Cgroup), own) for sample in expected]
        np.testing.assert_array_equal(container[name], np.array(values, float))
    held = [expected[at].row(Process, key).memory for at, key in zip(processes.samples, processes.keys)]
    np.testing.assert_array_equal(metrics.process_memory(processes), np.array(held, float))


def test_a_stretch_comes_with_a_sample_on_either_side(tmp_path):
    write_at_random(tmp_path / "samples", random.Random(0))
    file = SampleFile(tmp_path / "samples")
    every = [sample.time for sample in file]
    for at in range(1, 290, 7):
        times = Samples(file, every[at], every[at + 5]).times.tolist()
        assert set(every[at - 1 : at + 7]) <= set(times) and len(times) < 240


def test_a_file_system_may_claim_more_than_an_int64_holds(tmp_path):
    writer = SampleWriter(str(tmp_path / "samples"))
    for time in range(3):
        writer.append(time, {Disk: {0: Disk(2**63 - 4096 * time, 2**64 - 1, 2**63), 1: Disk(time + 1, 5, 7)}})
    disks = Samples(SampleFile(tmp_path / "samples"), 0, 9)[Disk]
    assert disks.one("total").tolist() == [2**63] * 3
    assert disks.one("inodes_free").tolist() == pytest.approx([2**64] * 3)
    assert disks.of_key(disks["free"], 1).tolist() == [1, 2, 3]


def test_tables_and_columns_of_a_later_release_are_passed_over(tmp_path):
    later, wider = namedtuple("Later", "new"), namedtuple("Gpu", "new utilization")
    writer = SampleWriter(str(tmp_path / "samples"), [later, wider])
    for time in range(5):
        writer.append(time, {later: {3: later(time)}, wider: {0: wider(time * 9, time)}})
    assert assert_same(SampleFile(tmp_path / "samples"))[1][Gpu]["utilization"].tolist() == [0, 1, 2, 3, 4]


def test_frames_that_the_header_does_not_describe_are_left_out(tmp_path):
    path = tmp_path / "samples"
    writer = SampleWriter(str(path), [Host, Gpu])
    for time in range(300):
        writer.append(time, {Host: {0: Host(time)}, Gpu: {0: Gpu(1)} if time == 150 else {}})
    path.write_bytes(b'{"Host":["memory_available"]}\n' + path.read_bytes().split(b"\n", 1)[1])
    assert 150 <= len(assert_same(SampleFile(path))[0]) < 300
