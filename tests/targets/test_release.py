"""Runs that release 0.1.0 left running, taken over by today's code."""

import json
import os
import signal

import pytest

from tests.helpers.targets import SERVER_WITH_OUTPUT, follow_inspect_fetch_and_stop, leave_running
from tests.rigs import docker, release


def leave_to_today(tacho, site, tmp_path_factory, *flags):
    as_release = release.unpack(tmp_path_factory.mktemp("release"))
    (tacho.folder / "job.py").write_text(SERVER_WITH_OUTPUT)
    job = {"name": "old", "command": [site.python, "job.py"], "outputs": ["model"]}
    (tacho.folder / "job.yaml").write_text(json.dumps(job))
    leave_running(tacho, "run", "-f", "job.yaml", *site.flags, *flags, within=as_release)
    # Only that release's bundle has this package.
    assert any(any(home.rglob("tachograph/station")) for home in (tacho.home, *tacho.other_homes))


@pytest.mark.parametrize("site", ["docker", "ssh", "ssh_docker"], indirect=True)
def test_a_run_is_followed_inspected_fetched_and_stopped(tacho, site, tmp_path_factory):
    leave_to_today(tacho, site, tmp_path_factory)
    follow_inspect_fetch_and_stop(tacho, "old", is_remote=site.target != "docker")


def test_the_work_of_a_killed_monitor_is_finished(tacho, project, docker_site, engine, tmp_path_factory):
    leave_to_today(tacho, docker_site, tmp_path_factory, "--on-exit", "cat > verdict.json")
    (run,) = tacho.home.glob("runs/*")
    os.kill(docker.monitor_of(run), signal.SIGKILL)
    assert "old stopped" in tacho("stop", "old").stderr
    assert tacho.why()["cause"] == "stopped" and not engine.containers()
    assert json.loads((project / "verdict.json").read_text())["cause"] == "stopped"
