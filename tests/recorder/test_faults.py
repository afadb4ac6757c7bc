"""Whatever happens to the recorder, the job goes on."""

import json
import os
import signal
import subprocess
import threading
import time

import pytest

from tachograph.record import output
from tachograph.record.tables import Host, Process, Shm
from tachograph.recorder.output.log import OutputLog
from tachograph.recorder.sampler import probe_runner
from tachograph.recorder.sampler.probe_runner import ProbeRunner
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.shared import SharedState
from tests.helpers import jobs, needs
from tests.helpers.command import TACHO, is_alive, python, until
from tests.helpers.waiting import READS_A_LINE, await_sample, has, run_until
from tests.rigs.confinement import kill_all_in

PRINTS_MUCH = python("import sys; print('ready', flush=True); input(); print('x' * 999_999); sys.exit(7)")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("helper", ["sampler", "copier", "listener", "inner_listener"])
def test_a_dead_or_frozen_helper_leaves_the_job_printing(tacho, helper, number):
    process = tacho.start("run", *PRINTS_MUCH)
    process.stdout.readline()
    tacho.sampled()
    until(lambda: tacho("logs").stdout)
    os.kill(tacho.started()[helper], number)
    printed, said = process.communicate("\n")
    assert (process.returncode, len(printed)) == (7, 1_000_000)
    assert said.count("the job goes on") == (helper == "sampler" and number == signal.SIGKILL)
    assert tacho.why()["exit_code"] == 7
    assert len(tacho("logs").stdout) == 1_000_006


@pytest.mark.parametrize("helper", ["listener", "inner_listener"])
def test_signals_still_arrive_without_a_listener(tacho, helper):
    process = tacho.start("run", "sleep", "30")
    os.kill(tacho.started()[helper], signal.SIGKILL)
    process.terminate()
    assert process.wait(30) == 143


def test_a_killed_supervisor_leaves_the_job_printing_and_recorded(tacho):
    process = tacho.start("run", *PRINTS_MUCH)
    process.stdout.readline()
    tacho.sampled()
    process.kill()
    process.wait()
    assert tacho.why()["cause"] == "running"
    assert len(process.communicate("\n")[0]) == 1_000_000
    until(lambda: not any(map(is_alive, tacho.started()["helpers"])))
    assert len(tacho("logs").stdout) == 1_000_006
    # Only Linux 6.15+ tells a process that is not the parent.
    assert (tacho.why()["cause"], tacho.why()["exit_code"]) in (("error", 7), ("lost", None))


def test_a_recorder_killed_with_the_job_leaves_a_record_that_is_not_running(tacho, confine):
    limits = confine(memory="400Mi")
    process = tacho.start("run", *jobs.WAITS_FOR_A_LINE, within=limits)
    tacho.sampled(10)
    await_sample(tacho, has(Process))
    written = len(list(tacho.recordings()[0].samples))
    for pid in (process.pid, *tacho.started()["helpers"]):
        os.kill(pid, signal.SIGSTOP)
    kill_all_in(limits.folders["memory"])
    until(lambda: not (limits.folders["memory"] / "cgroup.procs").read_text())
    verdict = tacho.why()
    assert (verdict["cause"], verdict["exit_code"], verdict["victim"]) == ("lost", None, None)
    assert verdict["peak"]["memory"] > 0
    assert len(list(tacho.recordings()[0].samples)) >= written
    assert json.loads(tacho("ls", "--json").stdout)[0]["cause"] == "lost"


def test_a_job_that_outlives_its_whole_recorder_can_still_be_stopped(tacho):
    process = tacho.start("run", "--name", "alone", "sleep", "200")
    await_sample(tacho, has(Process))
    start = tacho.started()
    for pid in (start["sampler"], process.pid):
        os.kill(pid, signal.SIGKILL)
    until(lambda: tacho.why()["cause"] == "lost")
    assert "runs on" in tacho.why()["summary"]
    assert tacho("stop", "alone").returncode == 0
    assert not is_alive(start["pid"])


def test_a_store_that_cannot_be_made_costs_one_warning(tacho):
    tacho.home.write_text("not a folder")
    done = tacho.run(["sh", "-c", "echo out; exit 4"], "--on-exit", "cat > told.json")
    assert (done.returncode, done.stdout) == (4, "out\n")
    assert done.stderr.count("cannot write the record") == 1
    assert json.loads((tacho.folder / "told.json").read_text())["exit_code"] == 4


def test_a_store_that_the_job_fills_still_gets_the_verdict(tacho, confine):
    job = python("""
        import glob, os, signal, time
        signal.alarm(90)
        while not any(b"disk" in open(path, "rb").read() for path in glob.glob(os.environ["EVENTS"])):
            time.sleep(0.02)
        with open(os.environ["SCRATCH"] + "/checkpoint", "wb", buffering=0) as file:
            try:
                file.write(bytes(9 << 20))
            finally:
                print("x" * 300_000, flush=True)
                while "cannot write" not in open("said").read():
                    time.sleep(0.02)
                file.write(bytes(9 << 20))
    """)
    script = f"""
        export TACHO_HOME=$SCRATCH/home EVENTS="$SCRATCH/home/runs/*/recorders/*/sampler.jsonl"
        "$@" 2> said | wc -c; cat said >&2; {TACHO} why --json
    """
    done = tacho.run(job, within=[*confine(scratch="4Mi"), "sh", "-c", script, "-"])
    size, verdict = done.stdout.split("\n", 1)
    assert int(size) == 300_001
    assert done.stderr.count("cannot write the record") == 1
    assert json.loads(verdict)["cause"] == "disk_full"


def test_a_store_that_hangs_never_holds_the_output_up(tmp_path):
    os.mkfifo(tmp_path / "output.000000")  # opening it blocks, as a dead NFS server would
    log = OutputLog(str(tmp_path), SharedState())
    for _ in range(2000):
        log.append(1, bytes(65536), 0)
    assert not log.close(timeout=0.1)


def test_a_machine_without_cgroups_costs_one_warning(tacho):
    needs.root()
    hidden = ["unshare", "--mount", "sh", "-c", 'umount -R /sys/fs/cgroup && exec "$@"', "-"]
    done = run_until(tacho, has(Host, Process), READS_A_LINE, within=hidden)
    assert done.returncode == 0
    assert done.stderr.count("no cgroups") == 1
    metrics = {row["metric"] for row in tacho.rows("--all")}
    assert {"host_memory_total", "process_memory"} <= metrics
    assert not any(metric.startswith("cgroup_") for metric in metrics)
    assert "neither shown nor ruled out" in tacho.run(["sh", "-c", "kill -9 $$"], within=hidden).stderr
    refused = tacho.run(["true"], "--memory", "1Gi", within=hidden)
    assert refused.returncode == 125 and "docker run --memory" in refused.stderr


@pytest.mark.parametrize("pids", [2, 5, 11, 17])
def test_a_tight_pids_limit_goes_to_the_job_first(tacho, confine, pids):
    done = tacho.run(["sh", "-c", "echo out; exit 5"], within=confine(pids=pids))
    assert (done.returncode, done.stdout) == (5, "out\n")


def test_output_past_the_cap_keeps_its_head_and_tail(tacho):
    tacho.run(["seq", "9000000"], stdout=subprocess.DEVNULL)
    kept = tacho("logs")
    assert kept.stdout.startswith("1\n2\n") and kept.stdout.endswith("\n9000000\n")
    assert len(kept.stdout) < (output.HEAD_SEGMENTS + output.TAIL_SEGMENTS + 1) * output.SEGMENT_BYTES
    assert "was not kept" in kept.stderr


class Steady(Probe):
    subject = "the host"

    def read(self):
        return {Host: {0: Host(memory_total=1)}}


class Faulty(Probe):
    subject = "something"

    def __init__(self, fault):
        self.fault = fault

    def read(self):
        self.fault()
        return {Shm: {0: Shm(1, 2)}}


@pytest.mark.parametrize("kind", ["throws", "hangs"])
def test_a_faulty_probe_costs_its_own_data_and_one_warning(capfd, kind):
    clock, has_faulted, fixed = [1.0], threading.Event(), threading.Event()
    faulty = Faulty(lambda: None)
    runner = ProbeRunner([faulty, Steady()], EventQueue(lambda: clock[0]))
    until(lambda: Shm in runner.read())

    def fault():
        has_faulted.set()
        return fixed.wait() if kind == "hangs" else fixed.is_set() or 1 / 0

    faulty.fault = fault
    until(lambda: runner.read() and has_faulted.is_set())
    for _ in range(5):
        clock[0] += 100
        until(lambda: runner.read().keys() == {Host})
    assert capfd.readouterr().err.count("cannot read something") == 1
    fixed.set()

    def has_recovered():
        clock[0] += 100
        return Shm in runner.read()

    until(has_recovered)


def test_the_last_sample_waits_for_a_probe_that_is_only_slow(monkeypatch):
    monkeypatch.setattr(probe_runner, "_STALE_SECONDS", 60)
    monkeypatch.setattr(probe_runner, "_LAST_TIMEOUT_SECONDS", 0.01)
    runner = ProbeRunner([Faulty(lambda: time.sleep(0.2)), Steady()], EventQueue(time.monotonic))
    assert runner.read(is_last=True).keys() == {Shm, Host}
