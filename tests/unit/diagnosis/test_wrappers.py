"""A program such as `timeout` ends itself with the signal that ended its child."""

import pytest

from tachograph.common.units import GIB, MIB
from tachograph.record.events import ProcessNamed
from tests.helpers.records import TOP_PID

CHILD_PID = TOP_PID + 1


def name_top(record, name):
    record.add(ProcessNamed(time=0, id=0, name=name, role=None, script=None))


@pytest.mark.parametrize(
    ("top", "childs_status", "status", "victim"),
    [
        ("timeout", -11, -11, CHILD_PID),
        ("timeout", None, -11, CHILD_PID),
        ("timeout", None, -15, CHILD_PID),
        ("launcher", -11, -11, CHILD_PID),
        ("python", None, -11, TOP_PID),
        ("python", -15, -15, TOP_PID),
    ],
)
def test_the_victim_is_the_process_that_got_the_signal_first(record, top, childs_status, status, victim):
    name_top(record, top)
    record.process(1)
    record.process_ended(5.1, 1, childs_status)
    assert record.ends(5, status).victim.pid == victim


def test_a_crash_of_a_child_that_was_never_sampled_has_no_victim(record):
    name_top(record, "timeout")
    verdict = record.ends(0.01, -11)
    assert (verdict.cause, verdict.victim) == ("crash", None)


def test_a_wrapper_that_is_killed_while_its_child_runs_on_is_the_victim(record):
    name_top(record, "timeout")
    record.process(1)
    assert record.ends(5, -9).victim.pid == TOP_PID


def test_an_oom_kill_is_the_childs_where_only_the_wrappers_status_is_known(record):
    name_top(record, "timeout")
    record.process(1)
    for time in range(5):
        record.sample(time, MIB, workers={1: 15 * GIB})
    record.process_ended(5, 1, None)
    record.sample(5, 0, cgroup={"oom": 1, "oom_kill": 1})
    verdict = record.ends(4.9, -9)
    assert (verdict.cause, verdict.victim.pid) == ("oom_kill", CHILD_PID)
