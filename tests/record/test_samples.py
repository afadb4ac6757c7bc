import json
import os
import random
import resource
import stat

import pytest

from tachograph.diagnosis.diagnose import diagnose
from tachograph.export import frames
from tachograph.record.run import StoredRun
from tachograph.record.sample_reader import SampleFile
from tachograph.record.sample_writer import SampleWriter
from tachograph.record.tables import TABLES, Sample, Shm
from tests.helpers.command import python


def random_samples(seed, count):
    chance, tables = random.Random(seed), {}
    for index in range(count):
        tables = {table: dict(rows) for table, rows in tables.items()}
        for _ in range(chance.randrange(6)):
            table, key = chance.choice(TABLES), chance.choice([0, 1, 2, 300, 10**6])
            values = [
                chance.choice([None, 0, 4096 * chance.randrange(99), chance.getrandbits(64), -5])
                for _ in table._fields
            ]
            values[chance.randrange(len(values))] = 1
            tables.setdefault(table, {})[key] = table(*values)
            if chance.random() < 0.3:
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


def test_a_torn_tail_costs_one_sample(tmp_path):
    samples = list(random_samples(0, 130))
    sizes = write(tmp_path / "samples", samples)
    for size in sorted(random.Random(0).sample(range(sizes[-1]), 60), reverse=True):
        os.truncate(tmp_path / "samples", size)
        assert plain(SampleFile(tmp_path / "samples")) == plain(samples[: sum(end <= size for end in sizes)])


def test_damage_never_gives_a_wrong_sample_and_ends_at_the_next_key_frame(tmp_path):
    samples, path = list(random_samples(1, 400)), tmp_path / "samples"
    sizes = write(path, samples)
    whole, truth, chance = path.read_bytes(), dict(plain(samples)), random.Random(1)
    for _ in range(20):
        place = chance.randrange(sizes[0], sizes[200])
        path.write_bytes(whole[:place] + chance.randbytes(9) + whole[place + 9 :])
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
    outline = SampleFile(tmp_path / "samples").outline([30_000])
    times = [sample.time for sample in outline]
    assert len(outline) < 3000 and times == sorted(times)
    assert {0, 1, 29_998, 30_000, 30_002, *range(59_850, 60_000)} <= set(times)
    assert all(sample.row(Shm).used == sample.time for sample in outline)


def test_the_record_is_private_and_holds_no_environment_values(tacho):
    tacho.env["API_TOKEN"] = "secret-inherited"
    job = ["sh", "-c", 'sh -c "sleep 0.4; : $API_TOKEN $OTHER"; :']
    tacho.run(job, "--env", "OTHER=secret-given", "--on-exit", ": secret-hook", umask=0)
    for path in (tacho.home / "runs").rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        assert path.is_dir() or b"secret" not in path.read_bytes()


def test_a_record_with_any_file_cut_short_or_missing_still_gives_a_verdict(tacho):
    tacho.run(python("import time; held = b'x' * (99 << 20); time.sleep(0.6); raise KeyError"))
    run, chance = StoredRun.open(next(tacho.home.glob("runs/*"))), random.Random(0)
    causes = set()
    for path in sorted(run.folder.glob("recorders/*/*")):
        whole = path.read_bytes()
        for size in [None, *(chance.randrange(len(whole) + 1) for _ in range(15))] * (
            path.name != "recorder.json"
        ):
            path.unlink() if size is None else path.write_bytes(whole[:size])
            causes.add(diagnose(run, run.recordings()).cause)
            assert frames.whole(run.recordings())["value"].is_finite().all()
        path.write_bytes(whole)
    assert "error" in causes and causes <= {"error", "lost", "running"}
