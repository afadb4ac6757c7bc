"""Profiles of runs that have ended."""

from contextlib import ExitStack

import pytest

from tachograph.diagnosis import heap
from tachograph.profiling.recorded import recorded_profile
from tachograph.profiling.selection import select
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


def test_a_peak_that_no_snapshot_saw_is_owned_up_to(ended, monkeypatch):
    selection = select(str(ended.recordings()[0].folder.parents[1]))
    assert recorded_profile(selection, "peak").notes == []
    monkeypatch.setattr(heap, "held_at_peak", heap.held_at_end)
    assert "between snapshots" in recorded_profile(selection, "peak").notes[0]


def test_the_end_lacks_what_was_freed(ended):
    profile = answer(ended, "profile", "phases", "--at", "end")
    assert mebibytes(profile, "late") == pytest.approx(80, rel=0.2)
    assert mebibytes(profile, "spike") == 0


def test_growth_leaves_out_what_was_there_before(ended):
    peak = answer(ended, "profile")["time"]
    for since in ("peak", f"{peak + 0.001:.3f}s"):
        profile = answer(ended, "profile", "--since", since)
        assert (profile["view"], profile["since"]) == ("growth", peak)
        assert profile["lines"][0]["function"] == "late"
        assert mebibytes(profile, "steady") < 4


@pytest.mark.parametrize("pattern", ["helper", "HELP*.py", "rank 1"])
def test_a_process_that_missed_the_jobs_peak_has_its_own(ended, pattern):
    profile = answer(ended, "profile", "--name", pattern)
    (process,) = profile["processes"]
    assert "helper.py, rank 1" in process["label"]
    assert mebibytes(profile, "helper") == pytest.approx(60, rel=0.2)
    assert answer(ended, "profile", "--pid", process["pid"]) == profile


def test_the_table_shows_the_line_and_its_source(ended):
    rows = ended("profile").stdout.splitlines()
    assert "held at the peak" in rows[0]
    assert rows[3].endswith("job.py:6 in spike")
    assert rows[4].strip() == 'def spike(): return b"p" * (200 * mebibyte)'
    assert rows[-1].endswith("is unexplained.")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--name", "nobody"], 1, "helper.py"),
        (["phases", "--pid", "1"], 1, "has the pid 1"),
        (["--pid", "1"], 1, "--exact"),
        (["--at", "2h"], 1, "covers only"),
        (["--since", "end", "--at", "peak"], 1, "earlier --since"),
        (["--leaks"], 1, "has ended"),
        (["--exact"], 1, "has ended"),
        (["--exact", "--duration", "1h"], 1, "at most 5 min"),
        (["-o", "missing/flame.html"], 1, "cannot write"),
        (["-o", "flame.svg"], 2, "--format"),
        (["--pid", "-3"], 2, "not a pid"),
        (["--pid", "3", "--name", "x"], 2, "not allowed"),
        (["--at", "noon"], 2, "peak, end"),
        (["--duration", "0s"], 2, "more than 0s"),
        (["--duration", "1s", "--at", "0s"], 2, "read the record"),
        (["--native"], 2, "needs --exact"),
        (["--json", "--format", "html"], 2, "can't go with"),
    ],
)
def test_refusals_name_the_remedy(ended, arguments, code, words):
    assert words in refusal(ended, "profile", *arguments, code=code)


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
