"""As PID 1 of a real container, with the record read from outside."""

import subprocess

import pytest

from tests.rigs import docker, jobs
from tests.rigs.command import kinds
from tests.rigs.portable import SYSTEM_PYTHON


@pytest.fixture(scope="module")
def client():
    with docker.daemon() as started:
        yield started


@pytest.fixture
def container(client, tacho, portable_tacho):
    tacho.home.mkdir()
    mounts = ["-v", f"{portable_tacho}:/opt/tacho:ro", "-v", f"{tacho.home}:/store"]
    settings = ["-e", "PYTHONPATH=/opt/tacho", "-e", "TACHO_HOME=/store", "--network", "none"]
    limits = ["--memory", "128m", "--memory-swap", "128m", "--cpus", "1.5", "--shm-size", "32m"]
    command = [docker.IMAGE, SYSTEM_PYTHON, "-m", "tachograph", "run", "--detailed", "--"]
    return lambda job, *flags: [*client, "run", "--rm", *flags, *mounts, *settings, *limits, *command, *job]


def test_the_containers_limits_are_recorded_and_its_kill_explained(tacho, container):
    done = subprocess.run(
        container(jobs.with_hogging_worker("sys.exit(1)", SYSTEM_PYTHON)), capture_output=True
    )
    assert done.returncode == 1, done.stderr
    verdict = tacho.why()
    assert verdict["cause"] == "oom_kill" and "child_oom_kill" in kinds(verdict)
    assert verdict["culprits"][0]["pid"] == verdict["victim"]["pid"]
    latest = {row["metric"]: float(row["value"]) for row in tacho.rows()}
    assert (latest["cgroup_memory_max"], latest["shm_total"]) == (128 << 20, 32 << 20)
    assert latest["cgroup_cpu_quota_cpus"] == 1.5


@pytest.mark.parametrize(("verb", "cause"), [("stop", "signal"), ("kill", "lost")])
def test_a_container_that_is_ended_from_outside(tacho, client, container, verb, cause):
    job = [SYSTEM_PYTHON, "-c", "import time; time.sleep(60)"]
    name = subprocess.check_output(container(job, "--detach"), text=True).strip()
    tacho.sampled()
    assert tacho.why()["cause"] == "running"
    subprocess.run([*client, verb, name], check=True, capture_output=True)
    assert tacho.why()["cause"] == cause


def test_an_image_in_which_the_heap_sampler_cannot_load_still_runs_the_job(container):
    job = [SYSTEM_PYTHON, "-c", "print('ran')"]
    done = subprocess.run(container(job, "-v", f"/dev/null:{docker.LIBDL}"), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert done.stderr.count("cannot sample the heap") == 1
