import json
import os
import subprocess
from pathlib import Path

import pytest

from tachograph.common.units import GIB, MIB
from tachograph.gpus.grant import Grant, Portion, Request
from tachograph.recorder.plan import Plan
from tests.gpus.conftest import kill
from tests.helpers import needs
from tests.helpers.command import is_alive, python, until
from tests.rigs import nvml
from tests.rigs.confinement import OWN_PIDS

pytestmark = pytest.mark.usefixtures("host_pids")

OLDEST_PYTHON = needs.RIGS / "python/3.9/bin/python"
SHORT_GRACE = ("--env", "TACHO_GPU_GRACE=200ms")
# As under sudo: the job can become a user whom tacho may not signal.
MAY_NOT_KILL = ["setpriv", "--bounding-set=-kill", "--inh-caps=-kill"]
AS_NOBODY = "setpriv --reuid=65534"


def test_frameworks_are_fitted_to_the_share_and_the_user_is_told(machine):
    env, said = machine.environment("--gpu-memory", "21Gi", "--gpu-compute", "25")
    assert env["PYTORCH_ALLOC_CONF"] == "per_process_memory_fraction:0.25"
    assert env["XLA_PYTHON_CLIENT_MEM_FRACTION"] == "0.25"
    assert (env["TACHO_GPU_MIB"], env["TACHO_GPU_FRACTION"]) == ("20480", "0.25")
    assert "Nothing else is capped: give TensorFlow" in said and env["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    assert "stays over for 10 s" in said and "not enforced without MPS" in said
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" not in machine.environment("--gpus", "1")[0]


@pytest.mark.parametrize("flags", [[], ["--no-record"]])
def test_the_job_whose_processes_add_up_to_too_much_is_stopped_alone(machine, driver, flags):
    modest = machine.hold("modest", "--gpu-memory", "40Gi", *SHORT_GRACE)
    greedy = machine.hold("greedy", "--gpu-memory", "10Gi", *SHORT_GRACE, *flags)
    greedy.tell("trap 'exit 0' TERM; sleep 60 & echo $!; wait")
    worker = int(greedy.process.stdout.readline())
    for pid, size in ((modest.pid, 40 * GIB), (greedy.pid, 6 * GIB), (worker, 6 * GIB)):
        driver.set(process=(pid, size))
    said = greedy.process.communicate(timeout=60)[1]
    assert said.index("will be stopped if") < said.index("stopping it")
    verdict = machine.tacho.why("greedy")
    assert verdict["cause"] == "gpu_share_exceeded" and verdict["evidence"]["held"].startswith("12.0 GiB")
    assert verdict["suggested"]["gpu_memory"] == 14 * GIB and "had 2 processes" in str(verdict["advice"])
    assert not is_alive(worker) and machine.holders() == [["modest"]]
    assert "over its share" not in modest.end() and modest.process.returncode == 0


def test_it_is_stopped_even_after_its_supervisor_has_died(machine, driver):
    job = machine.hold("orphan", "--gpu-memory", "1Gi", *SHORT_GRACE)
    until(lambda: machine.gpus()[0]["shares"][0]["pid"] == job.pid)
    job.event("start")
    job.process.kill()
    driver.set(process=(job.pid, 2 * GIB))
    until(lambda: not is_alive(job.pid) and not list(driver.shares.iterdir()))
    until(lambda: not any(map(is_alive, job.event("start")["helpers"])))
    assert machine.tacho.why()["cause"] == "gpu_share_exceeded"


def test_a_job_of_another_user_is_reported_and_not_said_to_be_stopped(machine, driver):
    needs.root()
    job = machine.hold("sudo", "--gpu-memory", "1Gi", *SHORT_GRACE, within=MAY_NOT_KILL)
    job.tell(f"exec {AS_NOBODY} sh -c 'echo; read line'")
    job.process.stdout.readline()
    driver.set(process=(job.pid, 2 * GIB))
    assert f"sudo kill {job.pid}" in job.event("warning", topic="gpu_unstoppable")["text"]
    refused = machine.tacho("stop", "sudo", within=MAY_NOT_KILL)
    assert refused.returncode == 1 and f"sudo kill {job.pid}" in refused.stderr
    said = job.end()
    assert said.count("cannot be stopped") == 1 and "failed" not in said and "stopping it" not in said
    assert job.process.returncode == 0 and machine.tacho.why()["cause"] != "gpu_share_exceeded"


def test_a_worker_of_another_user_shields_no_other(machine):
    needs.root()
    job = machine.hold("mixed", "--gpu-memory", "1Gi", within=MAY_NOT_KILL)
    job.tell(f"{AS_NOBODY} sh -c 'echo $$; exec sleep 99' & sleep 99 & echo $!; wait")
    workers = [int(job.process.stdout.readline()) for _ in range(2)]
    anothers, own = sorted(workers, key=lambda pid: Path(f"/proc/{pid}").stat().st_uid == 0)
    try:
        refused = machine.tacho("stop", "--grace", "0s", "mixed", within=MAY_NOT_KILL)
        assert refused.returncode == 1 and f"`sudo kill {anothers}`" in refused.stderr
        assert not is_alive(own) and not is_alive(job.pid)
    finally:
        kill(*workers)


@pytest.mark.parametrize("listed", ["a host pid", "the job's pid, by chance", "no size"])
def test_it_is_never_stopped_on_a_guess(machine, driver, listed):
    needs.root()
    job = machine.hold(
        "contained", "--gpu-memory", "1Gi", *SHORT_GRACE, within=[] if listed == "no size" else OWN_PIDS
    )
    size = nvml.SIZE_UNKNOWN if listed == "no size" else 50 * GIB
    driver.set(used_mib=50 * 1024, process=(987_654 if listed == "a host pid" else job.pid, size))
    job.event("warning", topic="gpu_unwatched")
    said = job.end()
    assert job.process.returncode == 0 and "will not be stopped" in said and "over its share" not in said


def test_in_a_container_whose_pids_the_driver_uses_it_is_stopped(machine, driver):
    needs.root()
    own_devices = 'mount -t tmpfs dev /mnt; cp -a /dev/null /mnt; mount --bind /mnt /dev; exec "$@"'
    within = [*OWN_PIDS, "sh", "-ec", own_devices, "-"]
    job = machine.hold("contained", "--gpu-memory", "1Gi", *SHORT_GRACE, within=within)
    job.tell("exec sleep 60 9> /dev/nvidiactl")
    driver.set(process=(job.pid, 2 * GIB))
    assert job.process.wait(50) == 143 and machine.tacho.why()["cause"] == "gpu_share_exceeded"


def test_a_job_that_strays_onto_another_gpu_is_told(machine, driver):
    driver.set(count=2)
    job = machine.hold("stray", "--gpus", "1", *SHORT_GRACE)
    driver.set(1, process=(job.pid, GIB))
    assert nvml.uuid(1) in job.event("warning", topic="gpu_strayed")["text"]


@pytest.mark.parametrize(
    ("flags", "own", "others", "detail", "filled"),
    [
        (["--gpu-memory", "20Gi"], 18, 50, "", "Its share of 20.0 GiB"),
        (["--gpu-memory", "20Gi"], 1, 0, " GPU 0 has 80 GiB of which 61.00 GiB is free.", "Its share"),
        (["--gpu-memory", "20Gi"], 5, 74, "", "A neighbour"),
        (["--gpu-memory", "40Gi"], 32, 48, " GPU 0 has 80 GiB of which 9.00 MiB is free.", "A neighbour"),
        ([], 9, 0, " GPU 0 has 80 GiB of which 70.00 GiB is free.", "A limit on the process"),
        (["--gpus", "1"], 77, 2, "", "The job itself"),
        ([], 9, 30, "", "The GPU had room"),
    ],
)
def test_cuda_oom_says_what_ran_out(machine, driver, flags, own, others, detail, filled):
    process = machine.tacho.start("run", "--no-heap", *flags, *python("raise RuntimeError(input())"))
    pid = machine.tacho.started()["pid"]
    driver.set(used_mib=(own + others) * GIB // MIB, process=(pid, own * GIB))
    machine.await_job_memory(own * GIB)
    process.communicate(f"CUDA out of memory. Tried to allocate 4.00 GiB.{detail}\n")
    verdict = machine.tacho.why()
    assert verdict["cause"] == "cuda_oom" and verdict["evidence"]["filled"].startswith(filled)


@pytest.mark.parametrize("source", ["gpus", "granted"])
def test_a_share_holds_on_python_3_9_whoever_took_it(machine, driver, portable_tacho, source):
    if not OLDEST_PYTHON.exists():
        needs.missing("Python 3.9: run `make rigs`")
    tacho = machine.tacho
    share = {
        "gpus": Request(memory=21 * GIB)._asdict(),
        "granted": Grant((Portion(nvml.uuid(0), 80 * GIB, 21 * GIB),)).as_json(),
    }[source]
    job = [
        "sh",
        "-c",
        f'echo $XLA_PYTHON_CLIENT_MEM_FRACTION; echo "0 process $$ {22 * GIB}" >> $0; sleep 60',
    ]
    env = {"PATH": os.defpath, "TACHO_GPU_GRACE": "200ms"}
    plan = Plan(str(tacho.home / "runs/old"), "old", [*job, driver.env["FAKE_NVML"]], env, ["/bin/true"])
    start = "import sys; sys.path += sys.argv[2:]; from tachograph.recorder.main import main; main()"
    done = subprocess.run(
        [OLDEST_PYTHON, "-I", "-S", "-c", start, "0", portable_tacho],
        input=json.dumps(plan._asdict() | {source: share, "record": False}),
        env=tacho.env,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (143, "0.25\n"), done.stderr
    assert tacho.why()["cause"] == "gpu_share_exceeded"
