"""A container on an instance."""

import os
import signal

import pytest

from tachograph import Resources
from tachograph.record.events import ContainerExited, JobExited
from tests.helpers.command import until
from tests.helpers.gce import is_untouched, launch, pull_to_the_end
from tests.rigs import docker
from tests.rigs.portable import SYSTEM_PYTHON


@pytest.fixture
def target(cloud, box, engine, tacho):
    del tacho.env["DOCKER_HOST"]
    (box.machine.folder / "bin/docker").symlink_to(engine.client)
    engine.become_context_of(box.machine.folder)
    return cloud.url("trainer")


def test_a_preempted_container_stays_evicted_once_docker_has_reported_its_exit(
    cloud, box, engine, here, tacho, target
):
    code = "import os, time; open('model', 'w').write(os.getcwd()); time.sleep(90)"
    placement = launch(here, target, [SYSTEM_PYTHON, "-c", code], image=docker.IMAGE, outputs=["model"])
    until(lambda: any(path.read_text() for path in box.machine.home.rglob("model")))
    cloud.log(box, "compute.instances.preempted")
    box.machine.link.cut(stay_down=True)
    (run,) = box.machine.home.glob("hosted/runs/*")
    os.kill(docker.monitor_of(run), signal.SIGKILL)
    engine("kill", *engine.containers())
    box.status = "TERMINATED"
    pull_to_the_end(placement)
    assert tacho.why()["cause"] == "evicted"

    box.status, box.machine.link.is_up = "RUNNING", True
    assert tacho("fetch").returncode == 0
    assert tacho.recordings()[0].first(ContainerExited).status == 137
    assert (tacho.why()["cause"], (tacho.folder / "model").read_text()) == ("evicted", "/tacho/work")
    assert not engine.containers() and is_untouched(box)


def test_an_oom_kill_that_took_the_recorder_is_not_laid_to_a_later_preemption(
    cloud, box, here, tacho, target
):
    code = """if True:
        import os, time
        open("/proc/1/oom_score_adj", "w").write("1000")
        for _ in range(1500):
            if os.path.exists("go"):
                b"x" * 400_000_000
            time.sleep(0.05)
    """
    (tacho.folder / "here").touch()
    limit = Resources(memory="160Mi")
    placement = launch(here, target, [SYSTEM_PYTHON, "-c", code], image=docker.IMAGE, resources=limit)
    cloud.log(box, "compute.instances.preempted", 20)
    (next(box.machine.home.rglob("here")).parent / "go").touch()
    pull_to_the_end(placement)
    assert not tacho.recordings()[0].first(JobExited)
    assert tacho.why()["cause"] == "oom_kill"
