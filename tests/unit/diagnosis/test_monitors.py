"""Kills by Ray's and Dask's own monitors that the job survives. tests/real_jobs has the real ones."""

import pytest

from tachograph.common.units import GIB
from tests.helpers.records import TOP_PID

WORKER_PID = TOP_PID + 1
MESSAGES = [
    ("Ray", f"Selected to kill: (Task: task name=f, pid={WORKER_PID}, actual memory used=9GB)\n"),
    ("Ray", f"where the task (task ID: 43, name=f, pid={WORKER_PID}, memory used=9GB) was running\n"),
    ("Dask", f"Worker tcp://127.0.0.1:1 (pid={WORKER_PID}) exceeded 95% memory budget. Restarting...\n"),
]


def run_with_a_worker(record, until, status):
    record.process(1)
    for time in range(60):
        record.sample(time, workers={1: 9 * GIB} if time < until else {})
    record.process_ended(until, 1, status)
    return record.ends(60, 0)


@pytest.mark.parametrize(("monitor", "message"), MESSAGES)
def test_a_worker_that_is_named_and_then_ends(record, monitor, message):
    record.prints(4.5, message[:40])
    record.prints(4.6, "step 7\n", stream=1)
    record.prints(4.7, message[40:] + message)
    verdict = run_with_a_worker(record, until=5, status=None)
    [finding] = verdict.findings
    assert (verdict.cause, finding.kind) == ("ok", "child_oom_kill")
    assert finding.summary.startswith(f"{monitor}'s memory monitor killed a process")
    assert finding.evidence["victim"] == f"pid {WORKER_PID}, python, last seen holding 9.0 GiB"


@pytest.mark.parametrize(("until", "status"), [(50, -9), (5, 0)], ids=["it ran on", "it finished"])
def test_the_message_alone_is_no_kill(record, until, status):
    record.prints(4.5, "".join(message for _, message in MESSAGES))
    assert not run_with_a_worker(record, until, status).findings


def test_a_worker_that_ray_spared_is_no_victim(record):
    spared = f"(Actor: task name=g, pid={WORKER_PID}, actual memory used=1GB)"
    record.prints(4.5, f"Selected to kill: (Task: pid=7, actual memory used=9GB)\n{spared}\n")
    assert not run_with_a_worker(record, until=5, status=-9).findings
