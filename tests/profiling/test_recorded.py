"""The record of a real job has what its profiles need. tests/unit/profiling has the other views of it."""

from contextlib import ExitStack

import pytest

from tests.helpers.command import Tacho, until
from tests.helpers.profile_jobs import answer, finish, mebibytes, refusal, script, snapshot_with, start, step

# Each phase lasts until it is told to go on, and is busy meanwhile, so that snapshots keep coming.
PHASES = """
    import os, select, subprocess, sys
    def work():
        while not select.select([0], [], [], 0.01)[0]: sum(range(20000))
        os.read(0, 1)
    def steady(): return b"s" * (40 * mebibyte)
    def spike(): return b"p" * (200 * mebibyte)
    def late(): return b"l" * (80 * mebibyte)
    mebibyte = 1 << 20
    table = steady()
    print("ready", flush=True)
    subprocess.run([sys.executable, "helper.py"], env={**os.environ, "RANK": "1"})
    subprocess.run([sys.executable, "-c", "input()"], env={**os.environ, "RANK": "10"})
    block = spike(); work(); del block
    kept = late(); work()
    os._exit(0)
"""
HELPER = """
    import os
    def helper(size): return b"h" * size
    block = helper(60 << 20)
    input()
    os._exit(0)
"""


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    def has_role(role):
        return any(process.role == role for process in tacho.recordings()[0].processes.values())

    with ExitStack() as cleanup:
        tacho = Tacho(tmp_path_factory.mktemp("ended"), cleanup)
        script(tacho.folder, HELPER, "helper.py")
        job = start(tacho, PHASES, "--name", "phases")
        snapshot_with(tacho, "helper", 54)
        until(lambda: has_role("rank 1"))
        step(job)
        until(lambda: has_role("rank 10"))
        step(job)
        snapshot_with(tacho, "spike", 190)
        step(job)
        snapshot_with(tacho, "late", 72)
        assert finish(job) == 0
        yield tacho


def test_the_default_is_the_peak_and_agrees_with_the_verdict(ended):
    profile = answer(ended, "profile")
    assert (profile["view"], profile["run"], profile["exact"]) == ("peak", "phases", False)
    assert mebibytes(profile, "spike") == pytest.approx(200, rel=0.2)
    assert profile["lines"][0] == ended.why()["holders"][0]
    assert profile["bytes"] == sum(stack["bytes"] for stack in profile["stacks"])
    assert profile["unexplained"] < profile["memory"] / 4
    assert profile["notes"] == []


def test_the_end_lacks_what_was_freed(ended):
    profile = answer(ended, "profile", "phases", "--at", "end")
    assert mebibytes(profile, "late") == pytest.approx(80, rel=0.2)
    assert mebibytes(profile, "spike") == 0


def test_a_process_that_missed_the_jobs_peak_has_its_own(ended):
    profile = answer(ended, "profile", "--name", "rank 1")
    (process,) = profile["processes"]
    assert "helper.py, rank 1" in process["label"]
    assert mebibytes(profile, "helper") == pytest.approx(60, rel=0.2)


@pytest.mark.parametrize("flag", ["--no-heap", "--no-record"])
def test_a_run_that_was_not_sampled_says_so(tacho, flag):
    tacho.run(["true"], flag)
    assert flag in refusal(tacho, "profile")


def test_a_run_with_no_python_has_an_empty_profile_in_every_format(tacho):
    tacho.run(["sleep", "0.3"])
    assert answer(tacho, "profile")["lines"] == []
    for name in ("table.txt", "flame.html", "heap.pb.gz"):
        assert tacho("profile", "-o", name).returncode == 0
        assert (tacho.folder / name).stat().st_size


def test_a_killed_process_is_shown_as_it_was_at_the_kill(tacho, confine):
    code = """
        def fatal(size): return b"f" * size
        print("ready", flush=True)
        input()
        fatal(600 << 20)
    """
    job = start(tacho, code, within=confine(memory="250Mi"))
    tacho.sampled()
    assert finish(job) == 137
    for choice in ([], ["--name", "job.py"]):
        line = answer(tacho, "profile", "--at", "end", *choice)["lines"][0]
        assert line["function"] == "fatal"
        assert 150 << 20 < line["bytes"] < 260 << 20 < line["requested"]
