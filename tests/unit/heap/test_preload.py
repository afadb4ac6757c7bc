"""Installing the library, and putting it in a job's environment."""

import os
from pathlib import Path

import pytest

from tachograph.heap import preload
from tests.helpers import heap_jobs


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    return heap_jobs.use_scratch_folders(tmp_path, monkeypatch)


def test_chains_and_replaces_an_outer_runs_sampler(scratch):
    outer, outer_folder = preload.prepare({"LD_PRELOAD": "a.so b.so", "KEPT": "1"})
    inner, folder = preload.prepare(outer)
    assert inner == {**outer, preload.FOLDER_VARIABLE: folder}
    assert inner["LD_PRELOAD"] == f"{preload.install_library()}:a.so:b.so"
    assert folder != outer_folder
    assert os.stat(folder).st_mode & 0o777 == 0o700


def test_leaves_a_sanitized_job_alone(scratch):
    with pytest.raises(OSError, match="sanitizer"):
        preload.prepare({"LD_PRELOAD": "/usr/lib/libasan.so.8"})


def test_the_library_is_readable_whatever_the_umask_and_is_repaired(scratch):
    umask = os.umask(0o077)
    try:
        library = Path(preload.install_library())
    finally:
        os.umask(umask)
    assert (library.parent.stat().st_mode & 0o777, library.stat().st_mode & 0o777) == (0o755, 0o644)
    content = library.read_bytes()
    library.write_bytes(content[:100])
    assert Path(preload.install_library()).read_bytes() == content


def test_folders_that_others_could_write_are_passed_over(scratch):
    (scratch[0] / "lib").mkdir()
    (scratch[0] / "lib").chmod(0o777)
    (scratch[1] / "lib").symlink_to(scratch[1])
    assert Path(preload.install_library()).parent == scratch[2] / "lib"
    (scratch[2] / "lib").chmod(0o777)
    with pytest.raises(OSError, match=r"no folder can hold the sampler's library.*not this user's alone"):
        preload.prepare({})
