"""Real jobs that hang until they are ended."""

import os
import signal
import sys
import time

import pytest

from tachograph.record.tables import Standstill
from tests.helpers.command import until
from tests.helpers.profile_jobs import answer, script, start
from tests.helpers.steady_jobs import findings
from tests.rigs.network import loopback_only

HANGS = {
    "two_locks": (
        """
        import threading
        first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
        def log():
            with second: both.wait(); first.acquire()
        def update():
            with first: both.wait(); second.acquire()
        threading.Thread(target=log).start()
        print("ready", flush=True)
        update()
        """,
        "update",
        ["on a lock", "in log", "one order"],
    ),
    "thread_blocks_exit": (
        """
        import queue, threading
        def upload(): queue.Queue().get()
        threading.Thread(target=upload).start()
        print("ready", flush=True)
        """,
        "upload",
        ["for its threads to end", "daemon"],
    ),
    "file_lock": (
        """
        import fcntl, subprocess
        holder = subprocess.Popen("exec flock cache.lock sh -c 'echo; sleep 999'", shell=True, stdout=-1)
        holder.stdout.readline()
        def load(): fcntl.flock(open("cache.lock"), fcntl.LOCK_EX)
        print("ready", flush=True)
        load()
        """,
        "load",
        ["cache.lock", "which flock (pid"],
    ),
    "full_pipe": (
        """
        import subprocess
        def convert(): subprocess.Popen(["head", "-c1M", "/dev/zero"], stdout=-1).wait()
        print("ready", flush=True)
        convert()
        """,
        "convert",
        ["for its child head", "full pipe", "communicate()"],
    ),
    "joins_before_reading_a_queue": (
        """
        import multiprocessing
        def collect(): child.start(); child.join()
        results = multiprocessing.Queue()
        child = multiprocessing.Process(target=results.put, args=(b"x" * 1_000_000,))
        print("ready", flush=True)
        collect()
        """,
        "collect",
        ["full pipe", "before `join()`"],
    ),
    "lock_held_at_a_workers_fork": (
        """
        import threading, torch
        def read(indices): lock.acquire()
        (lock := threading.Lock()).acquire()
        print("ready", flush=True)
        for batch in torch.utils.data.DataLoader(range(9), num_workers=2, collate_fn=read): pass
        """,
        "read",
        ["for a batch", "DataLoader worker", "forked"],
    ),
    "polls_while_a_tracker_prints": (
        """
        import os, threading, time
        def heartbeat():
            while True: print("tracker: alive", flush=True); time.sleep(0.5)
        def await_shard():
            while not os.path.exists("shard"): time.sleep(0.1)
        for step in range(30): print("step", step, flush=True); time.sleep(0.1)
        threading.Thread(target=heartbeat, daemon=True).start()
        await_shard()
        """,
        "await_shard",
        ["sleeping and waking"],
    ),
}
RANKS = """
    import datetime, os, sys, time, torch, torch.distributed as dist
    def read_shard(): sys.stdin.readline()
    def average(): dist.all_reduce(torch.ones(8), group=group)
    dist.init_process_group("gloo")
    group = dist.new_group(timeout=datetime.timedelta(seconds=8))
    dist.barrier()
    for step in range(20):
        if step == 12 and dist.get_rank() == 1: read_shard()
        average()
"""


def has_stood_still(tacho, seconds):
    time.sleep(0.3)
    sample = tacho.recordings()[-1].samples.last()
    since_ms = sample and sample.row(Standstill).since_ms
    return since_ms and sample.time - since_ms / 1000 > seconds


@pytest.mark.parametrize("name", HANGS)
def test_one_process(tacho, name):
    code, function, words = HANGS[name]
    job = start(tacho, code)
    until(lambda: has_stood_still(tacho, 7), 150)
    os.killpg(job.pid, signal.SIGTERM)
    job.wait()
    verdict = tacho.why()
    assert findings(verdict) == {"stalled"}
    [stall] = [it for it in verdict["findings"] if it["kind"] == "stalled"]
    assert (stall["origin"]["function"], stall["possible"]) == (function, False)
    told = " ".join([*stall["evidence"].values(), stall["advice"]])
    assert [it for it in words if it not in told] == [], told
    assert f"in {function}" in tacho("stacks").stdout


@pytest.mark.timeout(300)
def test_across_two_recorders(tacho):
    job, run = script(tacho.folder, RANKS), "shared"
    group = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29544",
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    with loopback_only():
        waiting, stuck = (
            tacho.start(
                "run", "--run-id", run, "--", sys.executable, job, env=tacho.env | group | {"RANK": rank}
            )
            for rank in "01"
        )
        assert waiting.wait(200) != 0
    os.killpg(stuck.pid, signal.SIGTERM)
    stuck.wait()
    verdict = tacho.why(run)
    assert (verdict["cause"], verdict["rank"]) == ("collective_error", 1)
    assert (verdict["origin"]["rank"], verdict["origin"]["function"]) == (1, "read_shard")
    assert next(iter(verdict["evidence"])) == "rank 1"
    assert "never reached collective 14 (all_reduce)" in verdict["evidence"]["rank 1"]
    assert "in all_reduce, collective 14" in verdict["evidence"]["rank 0"]
    [dump] = answer(tacho, "stacks", run, "--rank", 1)
    assert dump["threads"][0]["stack"][0]["function"] == "read_shard"


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("sizes", "rank", "words"),
    [("[4] * 9", 1, "rank 1 finished early"), ("[4] * 9 + [4000]", 0, "did not match")],
)
def test_ranks_whose_calls_differ(tacho, sizes, rank, words):
    code = f"""
        import os, time, torch, torch.distributed as dist
        def average(size): dist.all_reduce(torch.ones(size))
        def is_recorded(): return os.path.exists(os.environ["TACHO_MARKS"].replace("marks", "collectives"))
        dist.init_process_group("gloo")
        dist.barrier()
        while not is_recorded(): time.sleep(0.1)
        time.sleep(1)
        for size in {sizes} if dist.get_rank() else [4] * 20: average(size)
        os._exit(0)  # or gloo's thread may abort it while Python shuts down
    """
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    with loopback_only():
        verdict = tacho.verdict_of([*torchrun, script(tacho.folder, code)], timeout=250)
    assert verdict["cause"] == "collective_error" and words in verdict["summary"]
    assert (verdict["origin"]["rank"], verdict["origin"]["function"]) == (rank, "average")
