"""Profiles from the sampler of a job that is running."""

import json
import os
from pathlib import Path

import pytest

from tachograph.common.units import MIB
from tachograph.heap import layout
from tachograph.heap.file import HeapFile
from tests.helpers import needs
from tests.helpers.command import until
from tests.helpers.profile_jobs import LEAKY, answer, finish, mebibytes, refusal, start
from tests.rigs.confinement import OWN_PIDS


def test_now_a_window_and_its_leaks(tacho):
    job = start(tacho, LEAKY)
    now = answer(tacho, "profile")
    assert now["view"] == "now"
    assert mebibytes(now, "steady") == pytest.approx(64, rel=0.2)

    allocated = answer(tacho, "profile", "--duration", "1s")
    assert mebibytes(allocated, "churn") == pytest.approx(4 * mebibytes(allocated, "leak"), rel=0.3)
    assert allocated["lines"][0]["source"] == 'def churn(): return b"c" * (4 * size)'

    leaks = answer(tacho, "profile", "--duration", "1s", "--leaks", "--name", "job")
    assert (leaks["view"], leaks["seconds"], leaks["memory"]) == ("leaks", 1, None)
    assert leaks["lines"][0]["function"] == "leak"
    assert mebibytes(leaks, "steady") == 0
    assert mebibytes(leaks, "churn") < 1.1  # one block may be in flight
    assert finish(job) == 0


def test_a_pid_finds_its_run_though_that_is_not_the_latest(tacho):
    start(tacho, LEAKY, "--name", "earlier")
    pid = tacho.started()["pid"]
    tacho.run(["true"])
    assert answer(tacho, "profile", "--pid", pid)["run"] == "earlier"


def is_watched(tacho):
    [path] = Path(tacho.started()["heap_folder"]).glob(f"*{layout.SUFFIX}")
    with HeapFile(str(path), os.O_RDONLY) as file:
        return file.header().window_until > 0


def test_a_window_is_exclusive_ends_with_its_process_and_has_all_that_leaked(tacho):
    code = """
        import os
        def leak(size): return [b"l" * size for _ in range(1600)]
        table = bytearray(64 << 20)
        print("ready", flush=True)
        input()
        kept = leak(32 << 10)
        os._exit(0)
    """
    job = start(tacho, code)
    first = tacho.start("profile", "--duration", "1h", "--leaks", "--json")
    assert "watching" in first.stderr.readline()
    until(lambda: is_watched(tacho))
    assert "being profiled already" in refusal(tacho, "profile", "--duration", "1s")
    assert finish(job) == 0
    profile = json.loads(first.communicate()[0])
    assert profile["bytes"] == pytest.approx(50 * MIB, rel=0.1)
    assert profile["seconds"] < 3600
    assert "ended after" in profile["notes"][0]


def test_a_job_in_another_container_is_read_from_its_record(tacho):
    needs.root()
    tacho.start("run", "--", "sleep", "1000", within=[*OWN_PIDS, "--kill-child"])
    tacho.sampled()
    assert "out of reach" in answer(tacho, "profile")["notes"][0]
    for command in (["profile", "--leaks"], ["profile", "--exact"], ["stacks"]):
        assert "in its container" in refusal(tacho, *command)


def test_the_jobs_text_cannot_steer_the_terminal(tacho):
    start(tacho, LEAKY, name="a\x1b[2Jb.py")
    for done in (tacho("profile"), tacho("profile", "--name", "nobody"), tacho("stacks")):
        assert "\x1b" not in done.stdout + done.stderr
    assert "a\\x1b[2Jb.py:3 in steady" in tacho("profile").stdout
