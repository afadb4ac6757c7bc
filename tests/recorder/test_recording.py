"""What is recorded of real jobs."""

import os
import signal
import subprocess
import sys
from itertools import pairwise

import pytest

from tachograph.common.units import MIB
from tachograph.job.spec import DETAILED_VARIABLE
from tachograph.record.metrics import CORE, DETAILED
from tachograph.record.tables import Cgroup, Disk, Host, Process, Pss, Shm
from tachograph.system import procfs
from tests.helpers import jobs
from tests.helpers.command import python, until
from tests.helpers.waiting import READS_A_LINE, await_sample, has, has_processes, run_until

SHOWS_SWITCH = ["sh", "-c", f"echo ${{{DETAILED_VARIABLE}-absent}}; read line"]
IS_WHOLE = has(Cgroup, Host, Process, Shm)


def container_metrics(tacho, *flags):
    return {row["metric"] for row in tacho.rows(*flags) if row["scope"] == "container"}


def test_five_metrics_are_published_and_the_rest_still_recorded(tacho, confine):
    done = run_until(tacho, IS_WHOLE, SHOWS_SWITCH, within=confine(memory="300Mi", cpus=1))
    assert done.stdout == "absent\n"
    assert container_metrics(tacho) == set(CORE) and len(CORE) == 5
    assert container_metrics(tacho, "--all") > set(DETAILED) - {"proc_fd_shm"}


@pytest.mark.parametrize(("flags", "env"), [(["--detailed"], {}), ([], {DETAILED_VARIABLE: "true"})])
def test_the_switch_publishes_twenty_two(tacho, confine, flags, env):
    tacho.env |= env
    done = run_until(tacho, IS_WHOLE, SHOWS_SWITCH, *flags, within=confine(memory="300Mi", cpus=1))
    assert done.stdout == "true\n"
    assert container_metrics(tacho) == set(DETAILED) and len(set(DETAILED)) == 22


def test_with_no_limit_the_current_memory_stands_in(tacho, confine):
    run_until(tacho, IS_WHOLE, SHOWS_SWITCH, within=confine())
    if tacho.values("cgroup_memory_max", "--all"):
        pytest.skip("the tests themselves run under a memory limit")
    assert container_metrics(tacho) == set(CORE) - {"cgroup_memory_percent"} | {"cgroup_memory_current"}


def test_the_values_are_the_jobs(tacho, confine):
    job = python("""
        import mmap, subprocess, threading, time
        held = b"x" * (100 << 20)
        file = open("/dev/shm/batch", "w+b"); file.truncate(16 << 20)
        view = mmap.mmap(file.fileno(), 0); view.write(bytes(16 << 20))
        for _ in range(3): threading.Thread(target=time.sleep, args=[99], daemon=True).start()
        subprocess.run(["sh", "-c", "head -n 1; :"])
    """)
    limits = confine(memory="400Mi", shm="64Mi", nofile=300)

    def is_at_rest(sample):
        return has_processes(3)(sample) and sample.row(Process).rss_shmem and IS_WHOLE(sample)

    run_until(tacho, is_at_rest, job, "--detailed", within=limits)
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
    ticks = set()

    def has_a_rate(sample):
        ticks.add(sample.row(Host).cpu_total_ms)
        return len(ticks - {None}) > 1 and sample.rows(Disk)

    run_until(tacho, has_a_rate, READS_A_LINE)
    host = [row for row in tacho.rows() if row["scope"] == "host"]
    first = {row["metric"]: float(row["value"]) for row in host if row["time"] == host[0]["time"]}
    assert first["host_memory_used"] == first["host_memory_total"] - first["host_memory_available"]
    assert {"host_cpu_percent", "host_swap_used", "host_disk_free"} <= {row["metric"] for row in host}


def test_shared_pages_count_once(tacho):
    job = python("""
        import os, time
        held = b"x" * (200 << 20)
        source, sink = os.pipe()
        for _ in range(4):
            if not os.fork(): os.read(source, 1); os._exit(0)
        input()
        os.write(sink, b"done")
        for _ in range(4): os.wait()
        time.sleep(0.3)
    """)
    run_until(tacho, lambda sample: len(sample.rows(Pss)) == 5, job)
    verdict = tacho.why()
    assert verdict["peak"]["memory"] == pytest.approx(210 * MIB, rel=0.1)
    assert not verdict["findings"]
    shares = {row["id"]: float(row["value"]) for row in tacho.rows() if row["metric"] == "process_pss"}
    assert len(shares) == 5 and all(38 * MIB < share < 120 * MIB for share in shares.values())


def test_processes_have_a_role_a_start_and_an_end(tacho):
    (tacho.folder / "train.py").write_text(
        "import os, torch\n"
        "list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=lambda _: os.read(0, 1)))"
    )
    process = tacho.start("run", "--env", "RANK=3", sys.executable, "train.py")

    def workers():
        processes = until(tacho.recordings)[0].processes.values()
        return [each for each in processes if each.role == "DataLoader worker of rank 3"]

    until(workers, 120)
    seen_at = tacho.recordings()[0].events[-1].time
    await_sample(tacho, lambda sample: sample.time > seen_at + 0.1)
    process.communicate("\n")
    top, [worker] = tacho.recordings()[0].processes[0], workers()
    assert (top.script, top.role, worker.name, worker.parent) == (
        "train.py",
        "rank 3",
        "pt_data_worker",
        top.id,
    )
    assert top.started < worker.started < seen_at < worker.ended <= top.ended


def test_more_processes_than_descriptors(tacho):
    job = ["sh", "-c", 'for i in $(seq 120); do sleep 99 & all="$all $!"; done; read line; kill $all']
    within = ["sh", "-c", 'ulimit -n 200; exec "$@"', "-"]
    done = run_until(tacho, has_processes(121), job, "--detailed", within=within)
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


def test_a_suspended_sampler_leaves_a_gap_and_no_invented_samples(tacho):
    process = tacho.start("run", *jobs.WAITS_FOR_A_LINE)
    tacho.sampled()
    sampler = tacho.started()["sampler"]
    os.kill(sampler, signal.SIGSTOP)
    until(lambda: procfs.stat_of(sampler).state == ord("T"))
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    process.communicate("\n")
    assert max(later.time - sample.time for sample, later in pairwise(tacho.recordings()[0].samples)) >= 1
