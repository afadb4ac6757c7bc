import json
import os
import random
import resource

import pytest

from tachograph.record.sample_reader import SampleFile
from tachograph.record.sample_writer import SampleWriter
from tachograph.record.tables import TABLES, Sample, Shm


def random_samples(seed, count):
    rng, tables = random.Random(seed), {}
    for index in range(count):
        tables = {table: dict(rows) for table, rows in tables.items()}
        for _ in range(rng.randrange(6)):
            table, key = rng.choice(TABLES), rng.choice([0, 1, 2, 300, 10**6])
            values = [
                rng.choice([None, 0, 4096 * rng.randrange(99), rng.getrandbits(64), -5])
                for _ in table._fields
            ]
            values[rng.randrange(len(values))] = 1
            tables.setdefault(table, {})[key] = table(*values)
            if rng.random() < 0.3:
                del tables[table][key]
        yield Sample(index / 4, tables)


def write(path, samples):
    """The size of the file after each sample."""
    writer = SampleWriter(str(path))
    return [writer.append(*sample) and path.stat().st_size for sample in samples]


def plain(samples):
    return [(time, {table: rows for table, rows in tables.items() if rows}) for time, tables in samples]


@pytest.mark.parametrize("seed", range(5))
def test_what_is_written_is_read(tmp_path, seed):
    samples = list(random_samples(seed, 300))
    write(tmp_path / "samples", samples)
    stored = SampleFile(tmp_path / "samples")
    assert plain(stored) == plain(samples)
    assert plain([stored.last()]) == plain(samples[-1:])


def test_a_stretch_has_its_samples_and_the_one_before(tmp_path):
    samples, rng = list(random_samples(0, 400)), random.Random(0)
    write(tmp_path / "samples", samples)
    stored = SampleFile(tmp_path / "samples")
    for _ in range(60):
        start = rng.randrange(-8, 816) / 8
        end = start + rng.choice([0, 0.1, 3, 40])
        before = [sample for sample in samples if sample.time <= start][-1:]
        inside = [sample for sample in samples if start < sample.time <= end]
        assert plain(stored.between(start, end)) == plain(before + inside)
    assert plain(stored.at_each([-1, 0, 0.1, 3.3, 4, 50, 999])) == plain(
        samples[at] for at in (0, 13, 16, 200, -1)
    )


def test_a_key_frame_can_be_made_to_come_before_a_block_grows_large(tmp_path):
    writer = SampleWriter(str(tmp_path / "samples"), max_block_ratio=3)
    samples = [Sample(time, {Shm: {0: Shm(time * 10**6 + 1, time * 10**6 + 1)}}) for time in range(1, 40)]
    for sample in samples:
        writer.append(*sample)
    stored = SampleFile(tmp_path / "samples")
    assert list(stored) == samples and max(map(len, stored.blocks(0, 40))) == 5


def test_a_torn_tail_costs_one_sample(tmp_path):
    samples = list(random_samples(0, 130))
    sizes = write(tmp_path / "samples", samples)
    for size in sorted(random.Random(0).sample(range(sizes[-1]), 60), reverse=True):
        os.truncate(tmp_path / "samples", size)
        assert plain(SampleFile(tmp_path / "samples")) == plain(samples[: sum(end <= size for end in sizes)])


def test_damage_never_gives_a_wrong_sample_and_ends_at_the_next_key_frame(tmp_path):
    samples, path = list(random_samples(1, 400)), tmp_path / "samples"
    sizes = write(path, samples)
    whole, truth, rng = path.read_bytes(), dict(plain(samples)), random.Random(1)
    for _ in range(20):
        place = rng.randrange(sizes[0], sizes[200])
        path.write_bytes(whole[:place] + rng.randbytes(9) + whole[place + 9 :])
        read = dict(plain(SampleFile(path)))
        assert all(truth[time] == tables for time, tables in read.items())
        assert samples[-1].time in read


def test_writing_resumes_once_there_is_room_again(tmp_path):
    path = tmp_path / "samples"
    writer = SampleWriter(str(path))
    writer.append(1, {Shm: {0: Shm(1, 9)}})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 3, limits[1]))
    try:
        with pytest.raises(OSError):
            writer.append(2, {Shm: {0: Shm(2, 9)}})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    writer.append(3, {Shm: {0: Shm(3, 9)}})
    assert [sample.row(Shm) for sample in SampleFile(path)] == [(1, 9), (3, 9)]


def test_columns_and_tables_are_matched_by_name(tmp_path):
    path = tmp_path / "samples"
    write(path, [Sample(0, {table: {0: table(*range(1, len(table._fields) + 1))} for table in TABLES})])
    header, _, frames = path.read_bytes().partition(b"\n")
    columns = {name.replace("Host", "Later"): names for name, names in json.loads(header).items()}
    path.write_bytes(json.dumps(columns | {"Shm": ["later", "used"]}).encode() + b"\n" + frames)
    [sample] = SampleFile(path)
    assert sample.row(Shm) == Shm(used=2, total=None)
    assert len(sample.tables) == len(TABLES) - 1


def test_the_outline_of_a_long_run_is_whole_where_it_matters(tmp_path):
    write(tmp_path / "samples", (Sample(time, {Shm: {0: Shm(time, 1)}}) for time in range(60_000)))
    outline = SampleFile(tmp_path / "samples").outline([(0, 1), (29_997, 30_003), (59_850, 70_000)])
    times = [sample.time for sample in outline]
    assert len(outline) < 3000 and times == sorted(times)
    assert {0, 1, 29_998, 30_000, 30_002, *range(59_850, 60_000)} <= set(times)
    assert all(sample.row(Shm).used == sample.time for sample in outline)
