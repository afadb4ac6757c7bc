"""A damaged heap file never crashes its reader."""

import fcntl
import os
import random

import pytest

from tachograph.heap.file import HeapFile
from tachograph.heap.retention import allocator_retention
from tachograph.heap.watcher import HeapWatcher, read_heaps
from tests.helpers.heap_jobs import files_in


@pytest.fixture
def job(jobs):
    return jobs.ready("import json; kept = [bytearray(2 * MIB) for _ in range(20)]; pause()")


def test_random_damage_to_a_live_processs_file(job, tmp_path):
    [original] = files_in(job.folder)
    folder = tmp_path / "copy"
    folder.mkdir()
    intact, chance, outcomes = original.read_bytes(), random.Random(1), set()
    (folder / original.name).write_bytes(intact)
    with HeapFile(str(folder / original.name), os.O_RDWR) as file:
        fcntl.flock(file.fd, fcntl.LOCK_EX)
        for _ in range(1500):
            spots = [chance.randrange(chance.choice([400, 2500, len(intact)])) for _ in range(8)]
            for spot in spots:
                os.pwrite(file.fd, chance.choice([b"\xff" * 8, bytes(8), chance.randbytes(3)]), spot)
            for heap in read_heaps(str(folder)):
                outcomes.add(any(note.kind == "damaged" for note in heap.notes))
                assert all(0 <= (site.resident or 0) <= site.bytes for site in heap.sites)
            assert (allocator_retention(str(folder), job.pid) or 0) >= 0
            for spot in spots:
                os.pwrite(file.fd, intact[spot : spot + 8], spot)
    assert outcomes == {True, False}


@pytest.mark.parametrize("size", [9, 100, 300, 500, 1500, 2200])
def test_a_cut_file_is_reported_and_removed(job, size):
    job.kill()
    [path] = files_in(job.folder)
    os.truncate(path, size)
    [heap] = HeapWatcher(job.folder).poll()
    assert ([note.kind for note in heap.notes], heap.bytes, heap.sites) == (["damaged"], None, ())
    assert not path.exists()
