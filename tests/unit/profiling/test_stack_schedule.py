"""When the stacks of an idle job are captured."""

from tachograph.common.units import HOUR
from tachograph.recorder.sampler.probes.stacks import IdleSchedule


def captured_after(sleeps):
    """For each sleep of a job, how far into it each capture came."""
    schedule, now, found = IdleSchedule(), 0, []
    for busy, seconds in sleeps:
        now += busy
        found.append([idle for idle in range(seconds) if schedule.is_due(now + idle, idle)])
        now += seconds
    return found


def test_a_job_that_often_sleeps_gets_few_captures_but_a_long_stall_gets_one():
    *naps, stall = captured_after([(1, 9)] * 360 + [(1, 300)])
    assert naps[0] == [4]
    assert sum(map(len, naps)) < 10
    assert stall
    assert all(captured_after([(1, 300)] * 50))


def test_the_wait_shortens_again_and_an_endless_stall_is_captured_twice():
    assert captured_after([(1, 200)] * 10 + [(2 * HOUR, 5)])[-1] == [4]
    assert captured_after([(1, 10 * HOUR)]) == [[4, 270]]
