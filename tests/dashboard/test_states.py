"""A run on another machine is not simply called running."""

from tachograph.dashboard.overview import overview
from tachograph.dashboard.runs import Runs
from tachograph.record.placement import Placement
from tachograph.record.run import StoredRun
from tachograph.targets import runs as on_targets
from tests.helpers.command import until
from tests.helpers.dashboard import run_folder
from tests.rigs import sshd
from tests.rigs.network import loopback_only


def test_a_run_that_leaves_no_record_does_not_stay_starting(tacho):
    placement = Placement(run_folder(tacho, "sent"), "ssh://gpu-box")
    placement.save()
    runs, run = Runs(), StoredRun.open(placement.run_folder)
    assert runs.cached(overview, run, []).summary.startswith("Starting")
    placement.is_complete = True
    placement.save()
    until(lambda: runs.cached(overview, run, []).run.cause == "lost")


def test_the_list_follows_a_run_over_a_link_that_is_cut(tacho, tmp_path, monkeypatch):
    def listed():
        [row] = runs.listed().runs
        return row["cause"], row["out_of_reach"], bool(row["nodes"])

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
        monkeypatch.setattr("tachograph.dashboard.runs._MAX_PAUSE_SECONDS", 0.2)
        runs = Runs()
        until(lambda: listed() == ("running", False, True), 90)
        box.link.cut(stay_down=True)
        until(lambda: listed() == ("running", True, True), 90)
        assert "out of reach" in tacho("ls").stdout
        go.touch()
        box.link.is_up = True
        until(lambda: listed() == ("ok", False, True), 90)
        for thread in runs._pollers.values():
            thread.join()
