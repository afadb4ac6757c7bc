"""The tests of a job's state that the verdict and the live warnings share."""

import pytest

from tachograph.analysis.conditions import Activity, ActivityMeter, host_is_full, startup_end
from tachograph.common.units import MIB
from tachograph.record.tables import Host

IDLE, SPINNING, WORKING = Activity(True, True), Activity(False, True), Activity(False, False)


@pytest.mark.parametrize(
    ("available", "alone", "with_symptom"),
    [(4, True, True), (8, False, True), (12, False, False), (None, False, False)],
)
def test_a_symptom_lets_a_tight_host_count_as_full(available, alone, with_symptom):
    host = Host(memory_available=available, memory_total=100)
    assert (host_is_full(host), host_is_full(host, has_symptom=True)) == (alone, with_symptom)


def test_start_up_ends_where_loading_levels_off():
    loaded = [(time, min(time, 10) * 20 * MIB) for time in range(30)]
    assert (startup_end(loaded), startup_end(loaded, slack_share=0.2), startup_end([])) == (10, 8, 0)


@pytest.mark.parametrize(
    ("reading", "expected"),
    [
        (lambda time: {"cpu_ms": 10 * time}, IDLE),  # a pool that polls
        (lambda time: {"memory": time % 2 * MIB}, IDLE),
        (lambda time: {"cpu_ms": 1000 * time}, SPINNING),
        (lambda time: {"gpu_is_busy": True}, SPINNING),
        (lambda time: {"counts": time}, WORKING),
        (lambda time: {"memory": time * 10 * MIB}, WORKING),
        (lambda time: {"is_suspended": True}, WORKING),
    ],
)
def test_activity(reading, expected):
    meter = ActivityMeter()
    _, *later = (meter.read(time, **{"cpu_ms": 0, "counts": 0} | reading(time)) for time in range(20))
    assert set(later) == {expected}
