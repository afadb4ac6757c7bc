"""The index is only a cache: whatever happens to it, the answers are the same."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tachograph.timeline import index
from tests.helpers.long_records import gpu_node
from tests.helpers.timeline import query


@pytest.fixture
def samples(tmp_path):
    """The file of a run of three tiles that has not ended."""
    return Path(gpu_node(tmp_path / "run", 10_000, gpus=2, processes=3, status=None).folder, "samples")


@pytest.fixture
def decoded(monkeypatch):
    """The number of samples in each read."""
    counts, real = [], index.Samples

    def counting(*arguments):
        found = real(*arguments)
        counts.append(len(found.times))
        return found

    monkeypatch.setattr(index, "Samples", counting)
    return counts


def drawn(folder):
    return query(folder, pixels=60).nodes


def rebuilt(folder):
    shutil.rmtree(folder / "index")
    return drawn(folder)


def test_a_live_run_is_indexed_only_where_it_has_grown(tmp_path, samples, decoded):
    run, whole = tmp_path / "run", samples.read_bytes()
    samples.write_bytes(whole[: len(whole) * 39 // 100])
    drawn(run)
    for hundredths in (40, 42, 43, 100):
        with samples.open("ab") as file:
            file.write(whole[file.tell() : len(whole) * hundredths // 100])
        decoded.clear()
        extended = drawn(run)
        assert 0 < sum(decoded) < (7000 if hundredths == 100 else 700)
    assert extended == rebuilt(run)
    decoded.clear()
    assert extended == drawn(run) and not decoded


def test_damaged_files_are_made_anew(tmp_path, samples, decoded):
    run, rng = tmp_path / "run", random.Random(0)
    expected = drawn(run)
    for damage in ("flip", "cut", "empty", "flip"):
        for path in run.glob("index/*/*"):
            content = bytearray(path.read_bytes())
            content[rng.randrange(len(content))] ^= 0x10
            path.write_bytes({"flip": content, "cut": path.read_bytes()[:-9], "empty": b""}[damage])
        assert drawn(run) == expected
    decoded.clear()
    assert drawn(run) == expected and not decoded


@pytest.mark.parametrize("seconds", [5000, 10_000, 12_000])
def test_an_index_of_other_samples_is_not_believed(tmp_path, samples, seconds):
    run, other = tmp_path / "run", gpu_node(tmp_path / "other", seconds, gpus=2, processes=3, utilization=20)
    before = drawn(run)
    shutil.copy(Path(other.folder, "samples"), samples)
    assert before != drawn(run) == rebuilt(run)


def test_a_run_that_cannot_be_written_to_is_indexed_in_memory(tmp_path, samples, decoded):
    run = tmp_path / "run"
    expected = drawn(run)
    shutil.rmtree(run / "index")
    (run / "index").touch()  # which stops even root
    assert drawn(run) == expected
    decoded.clear()
    assert drawn(run) == expected and not decoded


def test_readers_may_build_it_at_once(tmp_path, samples):
    run = tmp_path / "run"
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(drawn, [run] * 4))
    assert answers == [drawn(run)] * 4 == [rebuilt(run)] * 4


def test_removing_a_run_removes_its_index(tacho):
    run = gpu_node(tacho.home / "runs" / "old", 1000, gpus=1, processes=1).run_folder
    drawn(run)
    assert any(run.glob("index/*/*"))
    assert tacho("rm", "old").returncode == 0 and not run.exists()
