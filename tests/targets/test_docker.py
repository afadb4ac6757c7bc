"""What is particular to a container: how it is made, how it ends, and that nothing of it is left."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tachograph.job.spec import DETAILED_VARIABLE
from tachograph.record.events import ContainerExited, JobExited
from tachograph.targets.docker import ending
from tachograph.targets.docker.engine import Engine
from tests.helpers import jobs, needs
from tests.helpers.command import kinds, until
from tests.helpers.profile_jobs import tacho_without_py_spy
from tests.rigs import docker, nvml
from tests.rigs.portable import SYSTEM_PYTHON

pytestmark = pytest.mark.usefixtures("project")

CAP_SYS_PTRACE = 19
IMAGE = ["--image", docker.IMAGE]
WAITS = """
import os, time
print("ready", flush=True)
for _ in range(1500):
    if os.path.exists("go"):
        break
    time.sleep(0.05)
"""


def python(code):
    return [SYSTEM_PYTHON, "-c", code]


def detached(tacho, *flags, code=WAITS):
    done = tacho.run(python(code), *IMAGE, "--detach", *flags)
    assert done.returncode == 0, done.stderr
    return tacho.home / "runs" / done.stdout.strip()


@pytest.fixture
def caller(tacho, engine):
    """The command prefix of an ordinary user of Docker."""
    group = (engine.folder / "socket").stat().st_gid
    # It may read anything, so as to reach this checkout, and so the modes are checked by hand.
    reads = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    prefix = [needs.program("setpriv"), "--reuid=1000", "--regid=1000", f"--groups={group}", *reads]
    tacho.home.mkdir()
    os.chown(tacho.home, 1000, 1000)
    tacho.env["HOME"] = str(tacho.home)
    return prefix


@pytest.mark.parametrize(
    ("address", "flags", "remedy"),
    [
        ("tcp://127.0.0.1:1", IMAGE, "--target ssh://HOST"),
        ("unix://{}/absent", IMAGE, "start it, or set DOCKER_HOST"),
        ("unix://{}/absent", ["--target", "docker"], "name one with --image"),
    ],
)
def test_a_daemon_that_cannot_be_used(tacho, offline, address, flags, remedy):
    tacho.env["DOCKER_HOST"] = address.format(tacho.folder)
    done = tacho.run(["true"], *flags)
    assert done.returncode == 125 and remedy in done.stderr


def test_the_job_has_the_images_entrypoint_its_mounts_and_stdin_but_no_other_run(tacho, engine):
    entry = '#!/bin/sh\nexport ENTERED="$1"; shift; exec "$@"\n'
    settings = ['ENTRYPOINT ["./enter", "yes"]', "WORKDIR /app", f"ENV {DETAILED_VARIABLE}=true"]
    image = engine.derive(*settings, files={"/app/enter": entry})
    (tacho.home / "runs/another").mkdir(parents=True)
    (tacho.folder / "data").mkdir()
    (tacho.folder / "data/rows").write_text("rows")
    code = f"""
import glob, os, sys
print(os.environ["ENTERED"], open("/data/rows").read(), os.access("/data", os.W_OK), len(sys.stdin.read()))
print(glob.glob("/above/home/runs/*"), len(glob.glob("/tacho/home/runs/*")), os.path.isdir("/above/project"))
print([name for name in os.environ if name in ("TACHO_HOME", "TACHO_LENT_FOLDER", "{DETAILED_VARIABLE}")])
"""
    job = {"command": python(code), "image": image, "mounts": ["data:/data:ro", "..:/above"]}
    (tacho.folder / "job.yaml").write_text(json.dumps(job))
    done = tacho("run", "-f", "job.yaml", input="x" * 1_000_000)
    assert done.stdout.splitlines() == ["yes rows False 1000000", "[] 1 True", "[]"], done.stderr
    assert not engine.containers()


@pytest.mark.parametrize("user", [0, 1234])
def test_the_record_is_the_callers_whoever_the_images_user_is(tacho, engine, caller, user):
    job = python(f"import os; print(os.getuid(), flush=True)\n{WAITS}")
    run = tacho.start("run", "--image", engine.derive(f"USER {user}"), "--", *job, within=caller)
    assert run.stdout.readline() == f"{user}\n", run.stderr.read()
    tacho.sampled()
    (folder,) = tacho.home.glob("runs/*/recorders/*")
    assert (folder.parent.stat().st_uid, folder.parent.stat().st_mode & 0o777) == (1000, 0o700)

    def is_readable(found):
        return found.st_uid == 1000 if user == 0 else found.st_mode & 0o004

    until(lambda: all(is_readable(path.stat()) for path in folder.iterdir()))  # a new file is opened up next
    assert tacho("stop", folder.parents[1].name, within=caller).returncode == 0
    assert run.wait(30) == 143
    ended = [path.stat() for path in (folder, *folder.iterdir())]
    assert {(found.st_uid, found.st_mode & 0o077) for found in ended} == {(1000, 0)}
    assert tacho.why()["cause"] == "stopped"
    assert tacho("rm", folder.parents[1].name, within=caller).returncode == 0


def test_a_childs_kill_sets_dockers_flag_but_is_not_the_cause(tacho, engine):
    job = jobs.with_hogging_worker("input()", SYSTEM_PYTHON)
    run = tacho.start("run", *IMAGE, "--memory", "160Mi", "--", *job)
    tacho.started()
    about = ["--filter=event=oom", f"--filter=container={engine.containers()[0]}"]
    until(lambda: engine("events", "--since=1", "--until=0s", *about), 60)  # or the job's end might win
    said = run.communicate("\n", timeout=60)[1]
    assert run.returncode == 0, said
    verdict = tacho.why()
    assert verdict["cause"] == "ok" and "child_oom_kill" in kinds(verdict)
    assert tacho.recordings()[0].first(ContainerExited).oom_killed


def test_a_kill_that_takes_the_recorder_has_its_cause_and_line(tacho, engine):
    # The kernel then picks the recorder, and all die with it, as in a kill of the whole group.
    (tacho.folder / "job.py").write_text(
        'open("/proc/1/oom_score_adj", "w").write("1000")\n'
        'print("ready", flush=True), input()\n'
        'table = b"x" * 400_000_000\n'
    )
    run = tacho.start("run", *IMAGE, "--memory", "160Mi", "--", SYSTEM_PYTHON, "job.py")
    assert run.stdout.readline() == "ready\n"
    tacho.sampled(len(list(tacho.recordings()[0].samples)) + 2)
    said = run.communicate("\n", timeout=60)[1]
    assert run.returncode == 137, said
    assert not tacho.recordings()[0].first(JobExited)
    verdict = tacho.why()
    assert (verdict["cause"], verdict["peak"]["memory_limit"]) == ("oom_kill", 160 << 20)
    assert verdict["culprits"][0]["source"] == 'table = b"x" * 400_000_000'
    assert not engine.containers()


@pytest.mark.parametrize("is_killed_for_memory", [True, False])
def test_an_oom_kill_is_known_without_dockers_flag(engine, is_killed_for_memory):
    job = python("import signal; signal.signal(10, lambda *_: b'x' * 400_000_000)\n" + WAITS)
    began, name = (
        time.time(),
        engine("run", "--detach", "--memory=40m", "--memory-swap=40m", docker.IMAGE, *job),
    )
    client = Engine(engine.address)
    notices = ending.listen_for_oom(client, name)
    until(lambda: client.log_tail(name) == "ready")
    client.signal(name, signal.SIGUSR1 if is_killed_for_memory else signal.SIGKILL)
    assert client.wait(name) == 137
    unheard_of = ending.late_oom_witness(client, "another", began, time.time(), notices)
    os.close(notices)
    assert unheard_of == ("The kernel" if is_killed_for_memory else None)
    assert client.has_event(name, "die", began, time.time())
    assert not client.has_event(name, "pause", began, time.time())


def test_docker_kill_is_no_oom_kill_and_on_exit_runs_on_the_host(tacho, engine):
    run = detached(tacho, "--on-exit", "cat > verdict.json")
    engine("kill", *engine.containers())
    verdict = tacho.why()
    assert (verdict["cause"], verdict["exit_code"]) == ("signal", 137)
    assert verdict["evidence"]["memory"] == "Docker reports no OOM kill."
    until(lambda: not list(run.glob("targets/*.duty")))
    assert json.loads((tacho.folder / "verdict.json").read_text())["cause"] == "signal"
    assert not engine.containers()


def test_a_job_that_ignores_sigterm_is_stopped_all_the_same(tacho, engine):
    stubborn = f"import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)\n{WAITS}"
    run = tacho.start("run", *IMAGE, "--name", "stubborn", "--", *python(stubborn))
    assert run.stdout.readline() == "ready\n"
    assert tacho("stop", "stubborn", "--grace", "200ms").returncode == 0
    assert (run.wait(30), tacho.why()["cause"]) == (137, "stopped")


def test_a_stopped_job_behind_a_wrapper_has_its_grace(tacho, engine):
    saves = """
import signal, sys, time
def save(*_):
    time.sleep(0.5)
    sys.exit(print("saved"))
signal.signal(signal.SIGTERM, save)
"""
    (tacho.folder / "job.py").write_text(saves + WAITS)
    run = tacho.start("run", *IMAGE, "--name", "wrapped", "--", "sh", "-c", f"{SYSTEM_PYTHON} job.py; :")
    assert run.stdout.readline() == "ready\n"
    assert tacho("stop", "wrapped", "--grace", "1m").returncode == 0
    assert (run.stdout.read(), run.wait(30), tacho.why()["cause"]) == ("saved\n", 143, "stopped")


def test_nodes_that_share_a_store_and_a_run_id_each_run_the_job(tacho, engine):
    flags = [*IMAGE, "--run-id", "shared"]
    detached(tacho, "--run-id", "shared")
    as_another_node = [needs.program("unshare"), "--uts", "sh", "-c", 'hostname other && exec "$@"', "sh"]
    done = tacho.run(python("import os; print(os.uname().nodename)"), *flags, within=as_another_node)
    assert (done.returncode, done.stdout) == (0, "other\n"), done.stderr
    assert len(engine.containers()) == 1
    assert tacho("stop", "shared").returncode == 0
    assert [found.first(JobExited).status for found in tacho.recordings()] == [-signal.SIGTERM, 0]


def test_a_killed_monitors_work_is_finished_and_a_second_launch_starts_nothing(tacho, engine, driver):
    flags = ["--run-id", "once", "--gpus", "1", "--on-exit", "echo ended >> notes"]
    code = f"open('starts', 'a').write(open('/gpus-given').read())\n{WAITS}"
    run = detached(tacho, *flags, code=code)
    until(lambda: any('"processes": [[' in path.read_text() for path in driver.shares.glob("*.share")))
    os.kill(docker.monitor_of(run), signal.SIGKILL)
    detached(tacho, *flags, code=code)
    (container,) = engine.containers()
    assert len(json.loads(tacho("gpus", "--json").stdout)[0]["shares"]) == 1
    (tacho.folder / "go").touch()
    engine("wait", container)
    assert [tacho.why()["cause"] for _ in range(2)] == ["ok", "ok"]
    assert [(tacho.folder / name).read_text() for name in ("starts", "notes")] == [nvml.uuid(0), "ended\n"]
    assert not engine.containers()
    assert not any(gpu["shares"] for gpu in json.loads(tacho("gpus", "--json").stdout))


def test_a_launch_that_is_queueing_for_gpus_ends_with_ctrl_c(tacho, engine, driver):
    count = len(json.loads(tacho("gpus", "--json").stdout))
    holder = tacho.start("run", "--gpus", count, "--", *python(WAITS))
    assert holder.stdout.readline() == "ready\n"
    queued = tacho.start("run", *IMAGE, "--gpus", "1", "--wait", "1m", "--", "true", stdin=subprocess.DEVNULL)
    assert "waiting up to" in queued.stderr.readline()
    queued.send_signal(signal.SIGINT)
    assert queued.wait(30) in (130, -signal.SIGINT)
    verdict = tacho.why()
    assert verdict["cause"] == "stopped" and "before it started" in verdict["summary"]
    assert not engine.containers()


def test_a_job_over_its_gpu_share_is_stopped_though_it_is_another_users(tacho, engine, caller, driver):
    image = engine.derive("ENV XLA_PYTHON_CLIENT_MEM_FRACTION=.1")
    shown = "import os; print(*map(os.getenv, ['XLA_PYTHON_CLIENT_MEM_FRACTION', 'PYTORCH_ALLOC_CONF']))"
    flags = ["--image", image, "--gpu-memory", "21Gi", "--env", "TACHO_GPU_GRACE=200ms"]
    run = tacho.start("run", *flags, "--", *python(shown + WAITS), within=caller)
    assert run.stdout.readline() == ".1 per_process_memory_fraction:0.25\n", run.stderr.read()
    rows = engine("top", *engine.containers(), "-o", "pid,comm").splitlines()
    (pid,) = [int(row.split()[0]) for row in rows if "python" in row]
    driver.set(0, process=(pid, 30 << 30))  # as most drivers do, it gives the host's pid
    said = run.stderr.read()
    assert (run.wait(30), tacho.why()["cause"]) == (143, "gpu_share_exceeded")
    assert said.count("the job has 21") == 1 and "over its share" in said


def test_a_container_reaches_mps_unless_it_cannot(tacho, engine, driver, tmp_path):
    pipe = tmp_path / "mps"
    pipe.mkdir()
    (pipe / "control").touch()
    tacho.env |= {"CUDA_MPS_PIPE_DIRECTORY": str(pipe), "FAKE_MPS_LOG": str(tmp_path / "mps.log")}
    tacho.env["PATH"] = f"{Path(__file__).parents[1] / 'gpus'}:{tacho.env['PATH']}"
    code = f"import os; print(os.listdir({str(pipe)!r}), os.stat('/proc/self/ns/ipc').st_ino)"
    flags = [*IMAGE, "--gpu-memory", "20Gi", "--mps"]
    done = tacho.run(python(code), *flags)
    assert "'control'" in done.stdout, done.stderr
    assert int(done.stdout.split()[-1]) == os.stat("/proc/self/ns/ipc").st_ino
    refused = tacho.run(["true"], *flags, "--shm", "1Gi")
    assert refused.returncode == 125 and "leave out one" in refused.stderr


def test_stacks_are_recorded_with_dockers_default_capabilities(tacho, engine):
    code = f"print(open('/proc/self/status').read(), flush=True)\ndef waits(): exec({WAITS!r})\nwaits()"
    done = tacho.run(python(code), *IMAGE, "--detach", within=tacho_without_py_spy(tacho))
    assert done.returncode == 0, done.stderr
    until(lambda: "in waits" in tacho("stacks").stdout, 60)
    capabilities = int(tacho("logs").stdout.partition("CapBnd:")[2].split()[0], 16)
    assert not capabilities >> CAP_SYS_PTRACE & 1
    assert tacho("stop", done.stdout.strip()).returncode == 0
