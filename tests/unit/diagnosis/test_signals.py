"""Who ended the job: the user, a scheduler, a platform, or its own fault."""

from signal import SIGABRT, SIGHUP, SIGINT, SIGKILL, SIGSEGV, SIGTERM, SIGXCPU

import pytest

from tachograph.record.events import Evicted, PostMortem, SignalReceived, StartFailed, StopRequested
from tests.helpers.records import Record


def received(number, time=99, from_terminal=False):
    return SignalReceived(
        time=time, number=number, from_terminal=from_terminal, sender_pid=7, sender_name="sh"
    )


ENDINGS = {
    "a segmentation fault": (None, -SIGSEGV, "crash"),
    "an abort": (None, -SIGABRT, "crash"),
    "an abort that was sent": (received(int(SIGABRT)), -SIGABRT, "signal"),
    "139 by choice": (None, 139, "error"),
    "137 by choice": (None, 137, "error"),
    "SIGTERM": (received(int(SIGTERM)), -SIGTERM, "signal"),
    "SIGTERM that it took well": (received(int(SIGTERM)), 0, "ok"),
    "its CPU time": (None, -SIGXCPU, "time_limit"),
    "Ctrl-C": (received(int(SIGINT), from_terminal=True), -SIGINT, "stopped"),
    "SIGINT from a program": (received(int(SIGINT)), -SIGINT, "signal"),
    "Ctrl-C that it got over": (received(int(SIGINT), time=10, from_terminal=True), 1, "error"),
    "tacho stop": (StopRequested(time=99, grace=10), -SIGTERM, "stopped"),
    "tacho stop, by force": (StopRequested(time=90, grace=10), -SIGKILL, "stopped"),
    "a stop that it outlived": (StopRequested(time=1, grace=10), 1, "error"),
    "an eviction": (Evicted(time=99, reason="its node was drained", by="Kubernetes"), -SIGTERM, "evicted"),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_the_cause_of_an_ending(record, name):
    event, status, cause = ENDINGS[name]
    for time in range(100):
        record.sample(time)
    if event:
        record.add(event)
    assert record.ends(100, int(status)).cause == cause


@pytest.mark.parametrize(
    ("seconds_left", "status", "cause"),
    [
        (100, -SIGTERM, "time_limit"),
        (60, -SIGTERM, "time_limit"),
        (3600, -SIGTERM, "signal"),
        (None, -SIGTERM, "signal"),
        (100, 1, "error"),
    ],
)
def test_slurms_limit_needs_sigterm_at_its_deadline(tmp_path, seconds_left, status, cause):
    verdict = Record(tmp_path, slurm_seconds_left=seconds_left).ends(100, int(status))
    assert (verdict.cause, verdict.killer) == (cause, "Slurm" if cause == "time_limit" else None)


def test_a_job_that_did_not_start(tmp_path):
    record = Record(tmp_path, has_started=False)
    record.add(StartFailed(reason="cannot start 'python'"))
    verdict = record.verdict()
    assert (verdict.cause, verdict.exit_code) == ("start_failed", 125)


def test_a_record_with_no_ending_is_lost_once_its_recorder_is_known_to_be_gone(record):
    record.sample(0)
    record.add(PostMortem(time=1))
    verdict = record.verdict()
    assert (verdict.cause, verdict.exit_code) == ("lost", None)


def test_a_job_that_obeyed_sigterm_is_said_to_have_exited(record):
    record.add(received(int(SIGTERM)))
    assert record.ends(100, 7).summary.endswith("it got SIGTERM, and exited with code 7.")


@pytest.mark.parametrize("is_detached", [False, True])
def test_only_a_job_with_a_terminal_is_told_to_leave_it(tmp_path, is_detached):
    record = Record(tmp_path, is_detached=is_detached)
    assert ("--detach" in record.ends(100, -int(SIGHUP)).advice) != is_detached


@pytest.mark.parametrize("status", [0, -SIGTERM])
def test_an_evicted_job_that_left_by_itself_is_not_told_to_save(record, status):
    record.add(Evicted(time=99, reason="its node was drained", by="Kubernetes"))
    assert record.ends(100, int(status)).advice.startswith("Save") == bool(status)
