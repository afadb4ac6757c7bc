"""The warning, while a job runs, that its memory will soon be full."""

import pytest

from tachograph.common.units import GIB, HOUR, MIB
from tachograph.record.tables import Cgroup, JobTotals, Process, Sample
from tachograph.recorder.sampler.forecast import Forecast


def warnings(shape, seconds):
    forecast = Forecast()
    for time in range(0, seconds, 5):
        held = int(shape(time / seconds) * GIB)
        tables = {Cgroup: {0: Cgroup(memory_anon=held, memory_max=10 * GIB)}, JobTotals: {0: JobTotals()}}
        if warning := forecast.warning(Sample(time, tables)):
            yield warning


def test_the_forecast_warns_once_with_the_time_left():
    [warning] = warnings(lambda x: 10 * x, 28 * 60)
    assert warning.endswith("full in about 14 min")


def test_the_forecast_is_quiet_while_libraries_load():
    forecast = Forecast()
    for step in range(90):
        cgroup = Cgroup(memory_anon=step * 4 * MIB, memory_max=400 * MIB)
        tables = {Cgroup: {0: cgroup}, Process: {0: Process(rss_file=step * MIB)}}
        assert forecast.warning(Sample(step / 10, tables)) is None


@pytest.mark.parametrize(
    "shape", [lambda x: 9, lambda x: 1 + 3 * min(1, x * 9), lambda x: 6 + 3 * (x * 4000.3 % 1)]
)
def test_the_forecast_is_quiet_for_a_level_job(shape):
    assert not list(warnings(shape, 4 * HOUR))
