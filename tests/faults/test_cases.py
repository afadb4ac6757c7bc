"""Real jobs that stall, are signalled or run out of memory in ways that mislead."""

import os
import signal
import sys
import textwrap
import time
from itertools import groupby
from pathlib import Path

import pytest

from tachograph.record.events import DiskFound, SignalReceived
from tachograph.record.tables import JobTotals
from tests.helpers import jobs, needs
from tests.helpers.command import TACHO, is_alive, kinds, python, until
from tests.helpers.steady_jobs import awaiting_samples, once_retention_is_seen
from tests.rigs import confinement
from tests.rigs.terminal import Shell

SAVES_FOR_TOO_LONG = python("""
    import signal, time
    signal.signal(signal.SIGTERM, lambda *_: print("saving", flush=True))
    print("ready", flush=True)
    time.sleep(60)
""")


@pytest.fixture
def bucket(tacho):
    """Returns the command prefix that mounts it at `bucket`, where one kind of request is slow."""
    needs.root()
    if not os.path.exists("/dev/fuse"):
        needs.missing("/dev/fuse")
    (tacho.folder / "bucket").mkdir()
    server = [sys.executable, Path(__file__).with_name("stalling_mount.py"), tacho.folder / "bucket"]
    return lambda request, seconds: ["unshare", "--mount", *server, request, str(seconds)]


def verdict_of(tacho, script, within):
    """It begins once sampling has."""
    process = tacho.start("run", "sh", "-c", f"read line; {script}", within=within)
    tacho.sampled(1)
    process.communicate("\n")
    return tacho.why()


def finding(verdict, kind):
    [found] = [found for found in verdict["findings"] if found["kind"] == kind]
    return found


def test_a_mount_that_is_slow_to_read_is_disk_sleep(tacho, bucket):
    verdict = verdict_of(tacho, "dd if=bucket/data bs=1 count=1; :", bucket("read", 6))
    assert (verdict["cause"], kinds(verdict)) == ("ok", {"disk_wait"})
    assert "(D), most often in" in finding(verdict, "disk_wait")["evidence"]["state"]
    assert max(tacho.values("proc_children_state_d")) == 1


def test_a_mount_that_stalls_in_open_is_no_lock_though_the_kernel_shows_plain_sleep(tacho, bucket):
    verdict = verdict_of(tacho, "true < bucket/data; exit 1", bucket("open", 8))
    assert "FUSE" in finding(verdict, "disk_wait")["evidence"]["state"]
    assert "storage" in finding(verdict, "stalled")["advice"]


def test_a_dead_mount_that_the_job_never_touches_is_named_and_holds_nobody_up(tacho, bucket):
    tacho.env["DATA"] = str(tacho.folder / "bucket")
    process = tacho.start("run", *jobs.WAITS_FOR_A_LINE, within=bucket("statfs", 999))
    asked_at = until(lambda: (found := tacho.recordings()) and found[0].first(DiskFound)).time
    until(lambda: (tacho.recordings()[0].samples.last_time or 0) > asked_at + 3)
    said = process.communicate("\n", timeout=60)[1]
    assert process.returncode == 0 and f"because of {tacho.env['DATA']}" in said
    assert not tacho.why()["findings"]


@pytest.mark.parametrize(
    ("victims", "is_deadline", "cause"),
    [("group", False, "signal"), ("all", False, "lost"), ("all", True, "time_limit")],
)
def test_a_schedulers_sigterm_and_then_sigkill(tacho, victims, is_deadline, cause):
    tacho.env["SLURM_JOB_END_TIME"] = str(int(time.time()) + (0 if is_deadline else 3600))
    process = tacho.start("run", *SAVES_FOR_TOO_LONG)
    process.stdout.readline()
    tacho.sampled()
    start = tacho.started()
    os.killpg(process.pid, signal.SIGTERM)
    assert process.stdout.readline() == "saving\n"
    until(lambda: tacho.recordings()[0].first(SignalReceived))
    if victims == "all":
        os.kill(start["sampler"], signal.SIGKILL)
    os.killpg(process.pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, (process.pid, start["pid"], *start["helpers"]))))
    verdict = tacho.why()
    # Only Linux 6.15+ tells the sampler how the job ended.
    assert verdict["cause"] in ((cause, "lost") if victims == "group" else (cause,))
    assert "SIGTERM came" in verdict["evidence"]["signal"]
    assert ("--time" if is_deadline else "grace period") in verdict["advice"]


def test_a_job_that_ignores_sighup_outlives_its_terminal_and_its_output_is_kept(tacho):
    script = "trap '' HUP; echo re''ady; until [ -e go ]; do sleep 0.1; done; seq 30000; :"
    (tacho.folder / "job.sh").write_text(script)
    shell = Shell(tacho.env, tacho.folder)
    shell.type(f"{TACHO} run --on-exit 'cat > told' -- sh job.sh\n")
    shell.expect("ready\r")
    shell.close()
    until(lambda: tacho.recordings()[0].first(SignalReceived))
    (tacho.folder / "go").touch()
    until((tacho.folder / "told").exists)
    assert tacho.why()["cause"] == "ok"


def test_a_rank_that_spins_in_a_deadlock(tacho):
    confinement.need_v1()
    job = python("""
        import mmap, os, time
        input()
        arrived, rank, deadline = mmap.mmap(-1, 2), int(not os.fork()), time.monotonic() + 200
        def barrier(step):
            arrived[rank] = step
            while arrived[1 - rank] < step and time.monotonic() < deadline:
                pass
        for step in range(1, 20):
            time.sleep(0.15)
            print(step, flush=True)
        time.sleep(200) if rank else barrier(1)
    """)
    # The quota keeps the spinning cheap, and it must not hide it.
    process = tacho.start("run", "--cpus", "0.1", *job)
    tacho.sampled()
    print(file=process.stdin, flush=True)
    until(lambda: process.stdout.readline().count("19"))

    def has_spun_long_enough():
        time.sleep(0.5)
        [recording] = tacho.recordings()
        samples = list(recording.samples)
        steps = [list(same) for _, same in groupby(samples, lambda it: it.row(JobTotals).output_bytes)]
        usual = max([1, *(later[0].time - step[0].time for step, later in zip(steps, steps[1:]))])
        return samples[-1].time - steps[-1][0].time > 1.5 + 10 * usual

    until(has_spun_long_enough, 150)
    os.killpg(process.pid, signal.SIGTERM)
    process.wait()
    stall = finding(tacho.why(), "stalled")
    assert stall["possible"] and stall["origin"]["file"] == "<string>"


def judge(tacho, code, memory):
    confinement.need_v1()
    (tacho.folder / "job.py").write_text(textwrap.dedent(code))
    verdict = tacho.verdict_of([sys.executable, "job.py"], "--memory", memory)
    return verdict, [line["function"] for line in verdict["culprits"]]


def test_a_spike_while_saving_a_checkpoint(tacho):
    code = """
        import pickle
        def build(): return [bytearray(b"x") * (8 << 20) for _ in range(12)]
        def save(weights): return pickle.dumps(weights, protocol=4)
        weights = build()
        plateau()
        save(weights)
    """
    verdict, blamed = judge(tacho, awaiting_samples(code), "170Mi")
    assert (verdict["cause"], kinds(verdict), blamed) == ("oom_kill", set(), ["save"])
    assert "leak" not in verdict["advice"] and verdict["suggested"]["memory"] >= 200 << 20


def test_a_kill_for_what_glibc_keeps_is_no_leak(tacho):
    code = """
        import select, time
        def parse(size): return [b"x" * size for _ in range((200 << 20) // size)]
        def index(): return b"x" * (100 << 20)
        kept = parse(20_000)[::-50]
        while not select.select([0], [], [], 0.1)[0]:
            sum(range(300_000))
        time.sleep(1.5)  # it counts only if it lasts
        index()
    """
    confinement.need_v1()
    verdict = once_retention_is_seen(tacho, python(code), "--memory", "260Mi")
    blamed = [line["function"] for line in verdict["culprits"]]
    assert (verdict["cause"], kinds(verdict)) == ("oom_kill", {"allocator_retention"})
    assert blamed == ["index"] and "leak" not in verdict["advice"]


def test_a_slow_leak_under_a_sawtooth(tacho):
    code = """
        import time
        def load(): return b"x" * (4 << 20)
        def metric(): return b"y" * (400 << 10)
        history, start = [], time.monotonic()
        for epoch in range(40):
            batches = []
            for _ in range(15):
                batches.append(load())
                while len(history) < 20 * (time.monotonic() - start):  # steady on a busy machine too
                    history.append(metric())
                time.sleep(0.05)
    """
    verdict, blamed = judge(tacho, code, "140Mi")
    assert (verdict["cause"], kinds(verdict), blamed) == ("oom_kill", {"memory_growth"}, ["metric"])
