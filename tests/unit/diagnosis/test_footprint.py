"""The recorder's own memory is told as the recorder's."""

import pytest

from tachograph.common.units import GIB, MIB
from tachograph.record.tables import Footprint
from tests.helpers import stored
from tests.helpers.command import kinds


def killed_beside(record, shmem, ours):
    for time in range(10):
        record.sample(time, 9 * GIB, cgroup={"memory_shmem": shmem}, more={Footprint: {0: ours}})
    record.sample(10, 0, cgroup={"oom": 1, "oom_kill": 1})
    return record.ends(10, -9)


def test_our_files_are_not_the_jobs(record):
    verdict = killed_beside(record, 6 * GIB, Footprint(16 * MIB, 6 * GIB))
    assert "files" not in verdict.evidence and "--no-heap" in verdict.advice
    assert "16 MiB in its processes and 6.0 GiB in the heap" in verdict.evidence["recorder"]


def test_the_jobs_files_are_told_beside_ours(record):
    verdict = killed_beside(record, 6 * GIB, Footprint(None, GIB))
    assert verdict.evidence["files"].startswith("5.0 GiB") and "tacho" not in verdict.advice


def test_a_small_part_of_the_limit_is_not_worth_a_row(record):
    assert "recorder" not in killed_beside(record, 0, Footprint(16 * MIB)).evidence


@pytest.mark.parametrize(("is_ours", "expected"), [(True, set()), (False, {"memory_growth"})])
def test_our_files_are_no_growth(record, is_ours, expected):
    for time in range(100):
        size = time * 5 * MIB
        ours = Footprint(16 * MIB, size if is_ours else None)
        record.sample(time, cgroup={"memory_shmem": size}, more={Footprint: {0: ours}})
    assert kinds(record.ends(100, 0)) == expected


def test_the_files_of_the_release_which_did_not_measure_them(tmp_path):
    verdict = stored.verdict_of("heap-files-in-tmpfs", tmp_path)
    assert "files" not in verdict["evidence"] and "tacho's own 90 MiB" in verdict["advice"]
