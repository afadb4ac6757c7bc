"""What is recorded of real jobs."""

import os
import signal
import sys
from itertools import pairwise

import pytest

from tachograph.job.spec import DETAILED_VARIABLE
from tachograph.record.metrics import CORE, DETAILED
from tachograph.record.tables import Cgroup, JobTotals, Sample
from tachograph.recorder import procfs
from tachograph.recorder.kernel_log import Parser
from tachograph.recorder.pace import Pace
from tachograph.recorder.probes.roles import role_of, script_of
from tachograph.units import GIB, MIB
from tests.rigs import jobs
from tests.rigs.command import python, until

SHOWS_SWITCH = ["sh", "-c", f"echo ${{{DETAILED_VARIABLE}-absent}}; sleep 0.4"]


def container_metrics(tacho, *flags):
    return {row["metric"] for row in tacho.rows(*flags) if row["scope"] == "container"}


def test_five_metrics_are_published_and_the_rest_still_recorded(tacho, confine):
    assert tacho.run(SHOWS_SWITCH, within=confine(memory="300Mi", cpus=1)).stdout == "absent\n"
    assert container_metrics(tacho) == set(CORE) and len(CORE) == 5
    assert container_metrics(tacho, "--all") > set(DETAILED) - {"proc_fd_shm"}


@pytest.mark.parametrize(("flags", "env"), [(["--detailed"], {}), ([], {DETAILED_VARIABLE: "true"})])
def test_the_switch_publishes_twenty_two(tacho, confine, flags, env):
    done = tacho.run(SHOWS_SWITCH, *flags, within=confine(memory="300Mi", cpus=1), env=tacho.env | env)
    assert done.stdout == "true\n"
    assert container_metrics(tacho) == set(DETAILED) and len(set(DETAILED)) == 22


def test_with_no_limit_the_current_memory_stands_in(tacho, confine):
    tacho.run(SHOWS_SWITCH, within=confine())
    if tacho.values("cgroup_memory_max", "--all"):
        pytest.skip("the tests themselves run under a memory limit")
    assert container_metrics(tacho) == set(CORE) - {"cgroup_memory_percent"} | {"cgroup_memory_current"}


def test_the_values_are_the_jobs(tacho, confine):
    job = python("""
        import mmap, subprocess, threading, time
        held = b"x" * (100 << 20)
        file = open("/dev/shm/batch", "w+b"); file.truncate(16 << 20)
        view = mmap.mmap(file.fileno(), 0); view.write(bytes(16 << 20))
        for _ in range(3): threading.Thread(target=time.sleep, args=[9], daemon=True).start()
        subprocess.run(["sh", "-c", "sleep 1; :"])
    """)
    tacho.run(job, "--detailed", within=confine(memory="400Mi", shm="64Mi", nofile=300))
    highest = {}
    for row in tacho.rows():
        highest[row["metric"]] = max(highest.get(row["metric"], 0), float(row["value"]))
    exact = {
        "shm_percent": 25,
        "proc_rss_shmem": 16 * MIB,
        "proc_threads": 4,
        "proc_fd_limit": 300,
        "proc_fd_shm": 2,
        "proc_children": 2,
    }
    assert {name: highest[name] for name in exact} == exact
    assert highest["proc_rss_anon"] == pytest.approx(112 * MIB, rel=0.15)
    assert highest["cgroup_memory_percent"] > 29
    assert highest["host_memory_total"] == os.sysconf("SC_PHYS_PAGES") * procfs.PAGE


def test_the_host_is_recorded(tacho):
    tacho.run(["sleep", "0.8"])
    host = [row for row in tacho.rows() if row["scope"] == "host"]
    first = {row["metric"]: float(row["value"]) for row in host if row["time"] == host[0]["time"]}
    assert first["host_memory_used"] == first["host_memory_total"] - first["host_memory_available"]
    assert {"host_cpu_percent", "host_swap_used", "host_disk_free"} <= {row["metric"] for row in host}


def test_shared_pages_count_once(tacho):
    job = python("""
        import os, time
        held = b"x" * (200 << 20)
        for _ in range(4):
            if not os.fork(): time.sleep(1.5); os._exit(0)
        for _ in range(4): os.wait()
        time.sleep(0.3)
    """)
    verdict = tacho.verdict_of(job)
    assert verdict["peak"]["memory"] == pytest.approx(210 * MIB, rel=0.1)
    assert not verdict["findings"]
    shares = {row["id"]: float(row["value"]) for row in tacho.rows() if row["metric"] == "process_pss"}
    assert len(shares) == 5 and all(38 * MIB < share < 120 * MIB for share in shares.values())


def test_processes_have_a_role_a_start_and_an_end(tacho):
    (tacho.folder / "train.py").write_text(
        "import time, torch\n"
        "list(torch.utils.data.DataLoader([1, 2], num_workers=1, collate_fn=lambda _: time.sleep(0.5)))"
    )
    tacho.run([sys.executable, "train.py"], "--env", "RANK=3")
    processes = tacho.recordings()[0].processes.values()
    [worker] = [process for process in processes if process.role == "DataLoader worker of rank 3"]
    top = next(iter(processes))
    assert (top.script, top.role, worker.name, worker.parent) == (
        "train.py",
        "rank 3",
        "pt_data_worker",
        top.id,
    )
    assert top.started < worker.started < worker.ended - 0.9 <= top.ended


@pytest.mark.parametrize(
    ("name", "arguments", "environment", "role"),
    [
        ("ray::Trainer.fi", ["ray::Trainer.fit()", ""], {}, "Ray actor or task Trainer"),
        ("ray::IDLE", ["ray::IDLE"], {}, "idle Ray worker"),
        ("python", ["python"], {b"SLURM_PROCID": b"0"}, None),
        ("python", ["python"], {b"SLURM_PROCID": b"5", b"SLURM_STEP_NUM_TASKS": b"8"}, "rank 5"),
        ("python", ["python"], {b"RANK": b"hunter2"}, None),
    ],
)
def test_roles(name, arguments, environment, role):
    assert role_of(name, arguments, environment) == role


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("python3 -u -X dev a/b.py token", "b.py"),
        ("python -m pkg.run", "pkg.run"),
        ("python -c token", None),
        ("curl token", None),
        ("python -uc secret", None),
        ("python -mtrain --token secret", "train"),
        ("python - secret", None),
    ],
)
def test_scripts(command, script):
    assert script_of(command.split()) == script


def test_more_processes_than_descriptors(tacho):
    job = ["sh", "-c", "for i in $(seq 120); do sleep 3 & done; wait"]
    done = tacho.run(job, "--detailed", within=["sh", "-c", 'ulimit -n 200; exec "$@"', "-"])
    assert "cannot" not in done.stderr
    assert max(tacho.values("proc_children")) == 120


def test_no_record_keeps_only_the_output_and_the_status(tacho):
    done = tacho.run([*SHOWS_SWITCH[:2], SHOWS_SWITCH[2] + "; exit 3"], "--no-record", "--detailed")
    assert done.stdout == tacho("logs").stdout == "absent\n"
    assert (tacho.why()["exit_code"], tacho.rows("--all")) == (3, [])


def test_recorders_share_a_run_by_id(tacho):
    first = tacho.start("run", "--run-id", "shared", *jobs.WAITS_FOR_A_LINE)
    second = tacho.start("run", "--run-id", "shared", "sh", "-c", "echo other; exit 3")
    second.wait()
    first.stdout.readline()
    assert tacho.why("shared")["cause"] == "running"
    first.communicate("\n")
    assert (tacho.why("shared")["cause"], tacho.why("shared")["exit_code"]) == ("error", 3)
    assert sorted(tacho("logs").stdout.split()) == ["done", "other", "ready"]


def test_the_tasks_of_a_slurm_step_share_a_run(tacho):
    step = {"SLURM_CLUSTER_NAME": "a", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}
    others = [
        {"SLURM_CLUSTER_NAME": "b"},
        {"SLURM_STEP_ID": "1"},
        {"SLURM_RESTART_COUNT": "1"},
        {"SLURM_PTY_PORT": "9"},
    ]
    for change in [{}, {}, *others]:
        tacho.run(["true"], env=tacho.env | step | change)
    assert len(list(tacho.home.glob("runs/*"))) == 5
    assert len(list(tacho.home.glob("runs/slurm-a-7-0-0/recorders/*"))) == 2


def test_a_suspended_sampler_leaves_a_gap_and_no_invented_samples(tacho):
    process = tacho.start("run", *jobs.WAITS_FOR_A_LINE)
    tacho.sampled()
    sampler = tacho.started()["sampler"]
    os.kill(sampler, signal.SIGSTOP)
    until(lambda: procfs.stat_of(sampler).state == ord("T"))
    with pytest.raises(Exception, match="timed out"):
        process.wait(1)
    process.communicate("\n")
    assert max(later.time - sample.time for sample, later in pairwise(tacho.recordings()[0].samples)) >= 1


def waits(held_at, start, end):
    pace, time, found = Pace(1.0), start, []
    while time < end:
        cgroup = Cgroup(memory_anon=int(held_at(time)), memory_max=16 * GIB)
        found.append(pace.after(Sample(time, {Cgroup: {0: cgroup}, JobTotals: {0: JobTotals()}}), 0.0005))
        time += found[-1]
    return found


def test_sampling_is_fast_at_first_and_then_once_a_second():
    steady = waits(lambda time: GIB, 0, 60)
    assert (steady[0], steady[-1]) == (0.1, 1)


def test_a_job_that_is_always_eventful_is_rationed_yet_its_last_second_is_sampled():
    def held_at(time):
        return 15 * GIB + max(0, time - 19_997) * GIB / 3

    found = waits(held_at, 0, 20_000)
    assert len(found) < 1.15 * 20_000
    assert sum(found[-10:]) == pytest.approx(1)


def test_a_kill_whose_details_the_kernel_left_out_borrows_none():
    lines = [
        "python invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0",
        "memory: usage 1024kB, limit 1024kB, failcnt 9",
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),oom_memcg=/a,task_memcg=/a/b,task=x,pid=7,uid=0",
        *(
            f"Memory cgroup out of memory: Killed process {pid} (a) b) "
            "total-vm:9kB, anon-rss:3kB, file-rss:5kB, shmem-rss:1kB"
            for pid in (7, 8)
        ),
    ]
    parser = Parser()
    first, second = filter(None, (parser.feed(f"3,1,5000000,-;{line}\n") for line in lines))
    assert (first.cgroup, first.fields["limit"], first.fields["name"], first.fields["resident"]) == (
        "/a/b",
        MIB,
        "a) b",
        4096,
    )
    assert (second.cgroup, second.fields["limit"]) == (None, None)
    assert parser.feed(f"12,1,5000000,-;{lines[-1]}\n") is None  # written by a program
