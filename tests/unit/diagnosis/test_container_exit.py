"""The word of Docker or Kubernetes on a container's end."""

import pytest

from tachograph.common.units import GIB
from tachograph.record.events import ContainerExited, JobExited
from tachograph.record.tables import Host
from tests.helpers.command import kinds
from tests.helpers.records import TOP_PID

COUNTED = {"oom": 1, "oom_kill": 1}


def exits(record, time, status=137, oom_killed=True, **more):
    record.add(ContainerExited(time=time, status=status, oom_killed=oom_killed, by="Kubernetes", **more))
    return record.verdict()


def test_the_flag_explains_a_death_that_took_the_recorder(record):
    record.process(1)
    for time in range(10):
        record.sample(time, workers=[(1, 14 * GIB)])
    verdict = exits(record, 10)
    assert (verdict.cause, verdict.exit_code, verdict.killer) == ("oom_kill", 137, "kernel")
    assert verdict.victim.pid == TOP_PID + 1 and verdict.evidence["limit"].startswith("16.0 GiB")
    assert "Kubernetes reports" in verdict.evidence["source"] and "inferred" in verdict.evidence["source"]


def test_a_victim_that_is_empty_in_the_last_sample_is_still_named(record):
    record.process(1)
    record.sample(8, workers=[(1, 14 * GIB)])
    record.sample(9, others=14 * GIB)
    assert exits(record, 10).victim.pid == TOP_PID + 1


def test_no_victim_is_named_if_any_process_could_have_taken_the_room(record):
    record.process(1)
    for time in range(10):
        record.sample(time, workers=[(1, 2 * GIB)])
    verdict = exits(record, 10)
    assert (verdict.cause, verdict.victim) == ("oom_kill", None)


def test_no_victim_is_named_from_samples_that_ended_long_before(record):
    record.sample(0, 15 * GIB)
    verdict = exits(record, 600)
    assert (verdict.cause, verdict.victim) == ("oom_kill", None)


def test_a_kill_before_the_first_sample_has_the_platforms_limit(record):
    verdict = exits(record, 0.1, memory_limit=GIB)
    assert verdict.cause == "oom_kill" and verdict.evidence["limit"].startswith("1.0 GiB")


def test_the_limit_is_not_blamed_when_the_host_ran_out(record):
    for time in range(10):
        record.sample(time, more={Host: {0: Host(memory_total=64 * GIB, memory_available=GIB)}})
    assert exits(record, 10).evidence["limit"].startswith("The host's whole")


def test_a_count_that_was_seen_in_the_last_moment_is_the_same_kill(record):
    for time in range(10):
        record.sample(time, 15 * GIB, cgroup=COUNTED if time == 9 else None)
    verdict = exits(record, 9.5)
    assert (verdict.cause, verdict.victim.pid, verdict.unseen) == ("oom_kill", TOP_PID, [])


def test_137_without_the_flag_is_a_signal_even_near_the_limit(record):
    for time in range(10):
        record.sample(time, 15.5 * GIB)
    verdict = exits(record, 10, oom_killed=False)
    assert (verdict.cause, verdict.exit_code) == ("signal", 137)
    assert verdict.evidence["memory"] == "Kubernetes reports no OOM kill."


@pytest.mark.parametrize(("status", "cause"), [(0, "ok"), (137, "signal")])
def test_a_flag_that_a_childs_kill_left_is_not_the_cause(record, status, cause):
    record.process(1)
    for time in range(60):
        record.sample(time, workers=[(1, 14 * GIB)] * (time < 5), cgroup=COUNTED if time >= 5 else None)
    record.process_ended(5, 1, -9)
    verdict = exits(record, 60, status)
    assert (verdict.cause, kinds(verdict)) == (cause, {"child_oom_kill"})


@pytest.mark.parametrize(("readings", "cause"), [({}, "oom_kill"), ({"cgroup": {"oom_kill": 0}}, "signal")])
def test_the_flag_stands_in_for_a_counter_but_does_not_overrule_one(record, readings, cause):
    record.add(JobExited(time=3, status=-9, **readings))
    assert exits(record, 3.5).cause == cause


def test_another_code_is_passed_on_but_not_taken_for_the_jobs(record):
    record.sample(0)
    verdict = exits(record, 1, status=255, oom_killed=False)
    assert (verdict.cause, verdict.exit_code) == ("lost", 255) and "255" in verdict.evidence["exit"]
