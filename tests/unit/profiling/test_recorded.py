"""Profiles of a stored run. The job is the one in tests/profiling/test_recorded.py."""

import pytest

from tachograph.common.units import GIB
from tests.helpers import stored
from tests.helpers.profile_jobs import answer, mebibytes, refusal
from tests.helpers.records import Record

RUN = "three-phases"


@pytest.fixture
def ended(tacho, cli):
    stored.unpack(RUN, tacho.home / "runs")
    return cli


def test_the_default_is_the_peak_and_agrees_with_the_verdict(ended):
    profile = answer(ended, "profile")
    assert (profile["view"], profile["run"], profile["exact"]) == ("peak", RUN, False)
    assert mebibytes(profile, "spike") == pytest.approx(200, rel=0.2)
    assert profile["lines"][0] == answer(ended, "why")["holders"][0]
    assert profile["bytes"] == sum(stack["bytes"] for stack in profile["stacks"])
    assert profile["unexplained"] < profile["memory"] / 4


@pytest.mark.parametrize(("peak", "is_missed"), [(GIB, False), (2 * GIB, True)])
def test_a_peak_that_no_snapshot_saw_is_owned_up_to(tacho, cli, peak, is_missed):
    record = Record(tacho.home / "runs/generated", has_started=False)
    record.starts(0, heap_folder="/nonexistent/99-0123456789ab")
    record.process(0)
    for time, memory in enumerate([GIB, peak, GIB]):
        record.sample(time, memory)
    record.snapshot(0, {"load": GIB}, GIB, peak_at=0)
    record.ends(3, 0)
    notes = answer(cli, "profile")["notes"]
    assert "between snapshots" in notes[0] if is_missed else notes == []


def test_the_end_lacks_what_was_freed(ended):
    profile = answer(ended, "profile", RUN, "--at", "end")
    assert mebibytes(profile, "late") == pytest.approx(80, rel=0.2)
    assert mebibytes(profile, "spike") == 0


@pytest.mark.parametrize("choice", [[], ["--name", "job.py"]], ids=["the job", "the victim"])
def test_a_snapshot_taken_as_the_victim_died_is_not_its_end(tacho, cli, choice):
    """That snapshot came 2 ms after the kill, and has the 150 MiB that were last measured."""
    stored.unpack("snapshot-after-the-kill", tacho.home / "runs")
    assert mebibytes(answer(cli, "profile", "--at", "end", *choice), "fatal") == pytest.approx(225, abs=2)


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
        ([RUN, "--pid", "1"], 1, "has the pid 1"),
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
