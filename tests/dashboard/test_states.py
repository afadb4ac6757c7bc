"""A run that has not started, or is on another machine, is not simply called running."""

import pytest

from tachograph.common.errors import TachoError
from tachograph.dashboard import flames
from tachograph.dashboard.overview import overview
from tachograph.dashboard.runs import Runs
from tachograph.record.placement import Placement
from tachograph.record.run import StoredRun
from tachograph.targets import runs as on_targets
from tests.helpers.command import until
from tests.helpers.dashboard import GPU_WAIT, Unstarted, run_folder
from tests.rigs import sshd
from tests.rigs.network import loopback_only


@pytest.mark.parametrize(("event", "fields"), [("gpu_wait", GPU_WAIT), ("pending", {"text": "no node fits"})])
def test_a_waiting_run_is_queued_until_it_fails_to_start(tacho, event, fields):
    record = Unstarted(run_folder(tacho, "waiting"))
    record.event(5, event, **fields)
    run = StoredRun.open(record.run_folder)
    assert overview(run, run.recordings()).run.queued
    with pytest.raises(TachoError, match="no start of waiting has been recorded"):
        flames.held(run, run.recordings(), None, "peak")
    record.event(9, "start_failed", reason="no room")
    assert not overview(run, run.recordings()).run.queued


def test_a_run_that_leaves_no_record_does_not_stay_starting(tacho):
    placement = Placement(run_folder(tacho, "sent"), "ssh://gpu-box")
    placement.save()
    runs, run = Runs(), StoredRun.open(placement.run_folder)
    assert runs.remembered(overview, run, []).summary.startswith("Starting")
    placement.is_complete = True
    placement.save()
    until(lambda: runs.remembered(overview, run, []).run.cause == "lost")


def test_the_list_follows_a_run_over_a_link_that_is_cut(tacho, tmp_path, monkeypatch):
    def listed():
        [row] = runs.listed().runs
        return row.cause, row.out_of_reach, bool(row.nodes)

    go, project = tmp_path / "go", tmp_path / "project"
    project.mkdir()
    job = ["sh", "-c", f"for _ in $(seq 1500); do [ -e {go} ] && break; sleep 0.2; done"]
    with loopback_only(), sshd.machine(tmp_path / "box") as box:
        assert (
            tacho.run(job, "--detach", "--target", box.introduce(tacho, "listed"), cwd=project).returncode
            == 0
        )
        for name in ("TACHO_HOME", "PATH"):
            monkeypatch.setenv(name, tacho.env[name])
        monkeypatch.setattr(on_targets, "_RETRY_SECONDS", 0)
        monkeypatch.setattr(on_targets, "_last_failures", {})
        monkeypatch.setattr("tachograph.dashboard.runs._LONGEST_REST_SECONDS", 0.2)
        runs = Runs()
        until(lambda: listed() == ("running", False, True), 90)
        box.link.cut(stay_down=True)
        until(lambda: listed() == ("running", True, True), 90)
        assert "out of reach" in tacho("ls").stdout
        go.touch()
        box.link.is_up = True
        until(lambda: listed() == ("ok", False, True), 90)
        for thread in runs._following.values():
            thread.join()
