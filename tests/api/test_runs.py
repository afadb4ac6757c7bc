import html
import re
from dataclasses import asdict

import pytest

import tachograph
from tachograph import Job, Plugins, TachoError
from tachograph.record.marks import read_marks
from tachograph.record.metrics import DETAILED
from tests.helpers.command import python, until
from tests.helpers.long_records import gpu_node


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


def test_mistakes_name_their_remedy():
    with pytest.raises(TachoError, match=r"tachograph\.Job"):
        tachograph.run("python train.py")
    with pytest.raises(TachoError, match="tacho ls"):
        tachograph.open("nope")
    with pytest.raises(TachoError, match="its id"):
        tachograph.open(3)
    assert not hasattr(tachograph, "nope")
    assert all(getattr(tachograph, name).__name__ == name for name in tachograph.__all__)


def test_the_timeline_shows_in_a_frame_of_its_own(tmp_path):
    chart = tachograph.open(gpu_node(tmp_path / "run", 60, "node-q", gpus=1).run_folder).timeline()
    inside = re.fullmatch(
        r'<iframe [^>]*sandbox="allow-scripts"[^>]* srcdoc="([^"]*)"></iframe>', chart._repr_html_()
    )
    assert html.unescape(inside[1]) == chart.html and "GPU-node-q-0" in chart.html
    assert len(repr(chart)) < 100
