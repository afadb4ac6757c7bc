"""Reuses the pids of a job's workers between two samples. Run it as pid 1 of a namespace of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from tachograph.system import procfs
from tests.helpers.command import Tacho, is_alive, until

NEXT_PID = "echo {} > /proc/sys/kernel/ns_last_pid"


def main(tacho):
    # Only shell builtins come between choosing a pid and taking it, and tacho's threads have all started.
    process = tacho.start("run", "--no-heap", "sh")

    def job_runs(script):
        print(f"{script}\necho done", file=process.stdin, flush=True)
        process.stdout.readline()

    def recorded():
        return list(tacho.recordings()[0].processes.values())

    sampler = tacho.started()["sampler"]
    tacho.sampled(5)
    for pid in (500, 600):
        job_runs(f"{NEXT_PID.format(pid - 1)}; sleep 90 &")
        until(lambda pid=pid: (pid, "sleep") in [(each.pid, each.name) for each in recorded()])
    os.kill(sampler, signal.SIGSTOP)
    until(lambda: procfs.stat_of(sampler).state == ord("T"))
    job_runs("kill 500 600; wait")
    time.sleep(0.03)  # a process is told from the next by the tick in which it began
    script = f"{NEXT_PID.format(599)}; sh -c 'sleep 90 & echo $!; wait' & wait"
    stranger = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE)
    strangers_child = int(stranger.stdout.readline())
    assert procfs.stat_of(strangers_child).parent == 600
    job_runs(f"{NEXT_PID.format(499)}; tail -f /dev/null &")
    os.kill(sampler, signal.SIGCONT)
    until(lambda: "tail" in [each.name for each in recorded()])
    tacho("stop", tacho.why()["name"])
    return {
        "names_of_pid_500": [each.name for each in recorded() if each.pid == 500],
        "strangers": [each.pid for each in recorded() if each.pid == strangers_child],
        "outlived": is_alive(600) and is_alive(strangers_child),
    }


if __name__ == "__main__":
    with ExitStack() as cleanup:
        print(json.dumps(main(Tacho(Path(sys.argv[1]), cleanup))))
