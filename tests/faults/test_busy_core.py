"""A real job that gets almost no CPU, because a neighbour has its core."""

import os
import signal
import subprocess
from contextlib import ExitStack

from tachograph.analysis import thresholds
from tachograph.record.tables import Process
from tests.helpers.command import kinds, python, until

WORKS_IN_A_THREAD = python("""
    import os, threading
    def work():
        print("working", flush=True)
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        while True:
            pass
    threading.Thread(target=work).start()
""")


def seconds_seen_waiting(tacho):
    samples = tacho.recordings()[-1].samples
    times = [it.time for it in samples if any(row.thread_is_runnable for row in it.rows(Process).values())]
    return times[-1] - times[0] if times else 0


def test_a_thread_that_waits_for_a_core_is_no_stall(tacho):
    pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    with ExitStack() as neighbours:
        for _ in range(3):
            busy = neighbours.enter_context(subprocess.Popen([*pinned, "sh", "-c", "while :; do :; done"]))
            neighbours.callback(busy.kill)
        # In their session, or the scheduler may share the core evenly between the two sessions.
        own_group = {"start_new_session": False, "preexec_fn": os.setpgrp}
        run = tacho.start("run", "--", *WORKS_IN_A_THREAD, within=pinned, **own_group)
        assert run.stdout.readline() == "working\n"
        until(lambda: seconds_seen_waiting(tacho) > thresholds.STALL_BEFORE_FAILURE_SECONDS + 1, 90)
        os.kill(tacho.started()["pid"], signal.SIGTERM)
    run.wait()
    verdict = tacho.why()
    assert (verdict["cause"], "stalled" in kinds(verdict)) == ("signal", False)
