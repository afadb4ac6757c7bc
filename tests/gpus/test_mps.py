"""Against a stand-in for nvidia-cuda-mps-control."""

import os
import subprocess
from pathlib import Path

import pytest

from tachograph.common.units import GIB
from tachograph.gpus.visible import VARIABLE
from tests.helpers import needs
from tests.rigs import nvml

pytestmark = pytest.mark.usefixtures("host_pids")

PART = ("--gpu-memory", "20Gi", "--gpu-compute", "25", "--env", "TACHO_GPU_GRACE=200ms")
SOMEONE_ELSE = 61001


@pytest.fixture
def commands(machine, tmp_path):
    """What the control program was told to do."""
    log = tmp_path / "mps.log"
    log.touch()
    machine.tacho.env["FAKE_MPS_LOG"] = str(log)
    machine.tacho.env["PATH"] = f"{Path(__file__).parent}:{machine.tacho.env['PATH']}"
    return lambda: log.read_text().splitlines()


@pytest.fixture
def daemon(machine, commands):
    """One that was running already."""
    pipe = Path(machine.tacho.env["CUDA_MPS_PIPE_DIRECTORY"])
    pipe.mkdir()
    (pipe / "control").touch()
    return pipe


def test_a_daemon_is_started_only_when_asked_and_goes_with_its_last_job(machine, commands):
    assert "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" not in machine.environment(*PART)[0] and not commands()
    first = machine.hold("first", *PART, "--mps", env=machine.tacho.env | {"CUDA_VISIBLE_DEVICES": "0"})
    env, said = machine.environment(*PART)
    assert env["CUDA_MPS_PIPE_DIRECTORY"] == first.event("gpu_share")["mps_pipe"]
    assert env["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == f"{nvml.uuid(0)}=20480M"
    assert env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "25" and "capped by MPS" in said
    assert commands() == ["start devices=all"]
    first.end()
    assert commands() == ["start devices=all", "quit"]


def test_joining_is_confirmed_for_each_process(machine, driver, daemon, commands):
    job = machine.hold("client", *PART)
    (daemon / "clients").write_text(f"{job.pid}\n")
    driver.set(mps_process=(job.pid, GIB))
    job.event("mps_joined")
    job.tell("sleep 60 & echo $!; read -r line; kill $!")
    outsider = int(job.process.stdout.readline())
    driver.set(process=(outsider, GIB))
    assert f"pid {outsider} uses the GPU but has not joined MPS" in job.event("warning", topic="mps")["text"]
    job.end()
    assert not commands()  # the daemon is not ours to stop


@pytest.mark.parametrize("by", ["the guard", "tacho stop"])
def test_a_client_is_detached_before_it_is_signalled(machine, driver, daemon, commands, by):
    job = machine.hold("client", *PART)
    job.event("start")
    (daemon / "clients").write_text(f"{os.getpid()}\n{job.pid}\n")
    if by == "the guard":
        driver.set(mps_process=(job.pid, 21 * GIB))
    else:
        machine.tacho("stop", "client")
    assert job.process.wait(60) == 143 and commands() == [f"terminate_client 4242 {job.pid}"]


def test_a_daemon_that_serves_another_user_is_avoided(machine, daemon):
    needs.root()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=SOMEONE_ELSE) as server:
        (daemon / "servers").write_text(f"{server.pid}\n")
        env, said = machine.environment(*PART)
        assert env["CUDA_MPS_PIPE_DIRECTORY"] == "/nonexistent" and "serves another user" in said
        refusal = machine.ask(*PART, "--mps")
        assert refusal.returncode == 125 and "is serving another" in refusal.stderr


@pytest.mark.parametrize(("offered", "is_joined"), [("0", True), ("1", False), (nvml.uuid(1), False)])
def test_a_daemon_is_joined_only_if_it_has_the_jobs_gpu(machine, driver, daemon, offered, is_joined):
    driver.set(count=2)
    program = daemon / "nvidia-cuda-mps-control"
    program.symlink_to(needs.program("sh"))
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([program, "-c", "echo; read line"], env={VARIABLE: offered}, **pipes) as control:
        control.stdout.readline()
        program.with_suffix(".pid").write_text(f"{control.pid}\n")
        env, said = machine.environment(*PART)
        assert env["CUDA_MPS_PIPE_DIRECTORY"] == (str(daemon) if is_joined else "/nonexistent")
        assert ("or other GPUs" in said) != is_joined
        if not is_joined:
            env, said = machine.environment(*PART, "--mps")
            assert "tacho-mps-" in env["CUDA_MPS_PIPE_DIRECTORY"] and "Not used" not in said


def test_one_user_at_a_time_may_have_a_daemon(machine, driver, commands):
    needs.root()
    machine.hold("theirs", *PART, "--mps")
    os.chown(next(driver.shares.glob("*.share")), SOMEONE_ELSE, -1)
    refusal = machine.ask(*PART, "--mps")
    assert refusal.returncode == 125 and f"{SOMEONE_ELSE}'s theirs has it" in refusal.stderr


def test_a_planted_link_is_not_taken_for_our_folder(machine, driver, commands, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (driver.shares / f"tacho-mps-{os.geteuid()}-0").symlink_to(tmp_path / "elsewhere")
    assert machine.ask(*PART, "--mps").returncode == 0 and not list((tmp_path / "elsewhere").iterdir())


def test_a_daemon_that_cannot_be_had_stops_the_start(machine, driver, commands):
    for env, words in (
        ({"FAKE_MPS_BROKEN": "1"}, "did not start"),
        ({"PATH": "/nonexistent"}, "on the PATH"),
    ):
        done = machine.ask(*PART, "--mps", env=machine.tacho.env | env)
        assert done.returncode == 125 and words in done.stderr and not list(driver.shares.glob("*.share"))


def test_each_slurm_job_has_a_daemon_of_its_own(machine, commands):
    jobs = [
        machine.hold(number, *PART, "--mps", env=machine.tacho.env | {"SLURM_JOB_ID": number})
        for number in ("71", "72")
    ]
    assert (
        len({job.event("gpu_share")["mps_pipe"] for job in jobs})
        == commands().count("start devices=all")
        == 2
    )
