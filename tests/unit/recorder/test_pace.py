"""How the sampling interval follows the job."""

import pytest

from tachograph.common.units import GIB
from tachograph.record.tables import Cgroup, JobTotals, Sample
from tachograph.recorder.sampler.pace import Pace


def waits(held_at, start, end):
    pace, time, found = Pace(1.0), start, []
    while time < end:
        cgroup = Cgroup(memory_anon=int(held_at(time)), memory_max=16 * GIB)
        found.append(pace.after(Sample(time, {Cgroup: {0: cgroup}, JobTotals: {0: JobTotals()}}), 0.0005))
        time += found[-1]
    return found


def test_sampling_is_fast_at_first_and_then_once_a_second():
    steady = waits(lambda time: GIB, 0, 60)
    assert (steady[0], steady[-1]) == (0.1, 1)


def test_a_job_that_is_always_eventful_is_rate_limited_yet_its_last_second_is_sampled():
    def held_at(time):
        return 15 * GIB + max(0, time - 19_997) * GIB / 3

    found = waits(held_at, 0, 20_000)
    assert len(found) < 1.15 * 20_000
    assert sum(found[-10:]) == pytest.approx(1)
