from dataclasses import asdict

import pytest

import tachograph
from tachograph import Job, Plugins
from tachograph.record.marks import read_marks
from tachograph.record.metrics import DETAILED
from tests.helpers.command import python, until


@pytest.fixture(autouse=True)
def own_store(tacho, monkeypatch):
    monkeypatch.setenv("TACHO_HOME", str(tacho.home))
    monkeypatch.chdir(tacho.folder)


def test_a_failing_job_gives_a_run_that_says_why(tacho):
    code = """
        import os, pathlib, time, tachograph
        tachograph.mark("epoch " + os.environ["EPOCH"])
        marks = pathlib.Path(os.environ["TACHO_MARKS"])  # a busy machine may write it after `mark` returns
        while not marks.exists() or not marks.read_text(): time.sleep(0.01)
        raise KeyError("label")
    """
    wait = """until grep -qs '"event":"process"' "${TACHO_MARKS%/*}"/*.jsonl; do sleep 0.05; done"""
    job = Job(
        python(code),
        name="trial",
        env={"EPOCH": 3},
        setup=wait,
        plugins=Plugins(collect_resources_detailed=True),
    )
    run = tachograph.run(job)
    assert run == tachograph.open() == tachograph.open("trial") == tachograph.open(run.folder)
    verdict = run.verdict()
    assert (verdict.cause, verdict.exit_code) == ("error", 1) and asdict(verdict) == tacho.why()
    assert {"proc_threads"} < set(run.metrics().filter(scope="container")["metric"]) <= set(DETAILED)
    (mark,) = read_marks(tacho.recordings()[0])
    assert mark.text == "epoch 3" and 0 < mark.time < verdict.duration


def test_a_detached_run_is_read_anew_each_time(tacho):
    run = tachograph.run(Job("for _ in $(seq 999); do [ -e go ] && break; sleep 0.1; done"), detach=True)
    assert run.verdict().cause == "running"
    (tacho.folder / "go").touch()
    until(lambda: run.verdict().cause == "ok")
