"""Stalls, throttling and waits."""

import pytest

from tachograph.common.units import GIB
from tachograph.record.events import JobExited
from tachograph.record.tables import Gpu, Host
from tests.helpers.command import kinds


def play(
    record, seconds, still_from, still_until=None, counters=("cpu_ms", "io_bytes", "output_bytes"), **more
):
    for time in range(seconds):
        paused = max(0, min(time, still_until or seconds) - still_from)
        sleeps = "cpu_ms" in counters and still_from < time <= (still_until or seconds)
        rows = {"top": {"state": ord("S" if sleeps else "R")}} | more
        record.sample(time, job=dict.fromkeys(counters, (time - paused) * 1000), **rows)


@pytest.mark.parametrize(
    ("seconds", "until", "status", "stalled"),
    [
        (80, 70, 0, False),
        (70, None, 0, False),
        (80, 70, 1, False),
        (13, None, 1, False),
        (17, None, 1, True),
        (400, 320, 0, True),
    ],
)
def test_a_stall_lasts_five_minutes_or_leads_up_to_a_failure(record, seconds, until, status, stalled):
    play(record, seconds, 10, until)
    assert ("stalled" in kinds(record.ends(seconds, status))) == stalled


def test_a_running_job_is_stalled_after_five_minutes(record):
    play(record, 320, 10)
    verdict = record.verdict()
    assert (verdict.cause, kinds(verdict)) == ("running", {"stalled"})
    assert not verdict.findings[0].possible


@pytest.mark.parametrize(("state", "told"), [("S", "asleep"), ("R", "ready to run")])
def test_a_job_that_is_starved_of_cpu_is_not_said_to_sleep(record, state, told):
    play(record, 320, 10, top={"state": ord(state)})
    assert told in record.verdict().findings[0].evidence["stall"]


def test_a_stall_leads_up_to_a_time_out_that_is_slow_to_be_told(record):
    play(record, 20, 10)
    for time in (20, 21):
        record.sample(time, job={"cpu_ms": 10_100, "io_bytes": 10_000 + time, "output_bytes": 10_000})
    record.raises(21.5, "TimeoutError")
    assert kinds(record.ends(21.6, 1)) == {"stalled"}


def test_a_pause_before_sampling_ended_does_not_lead_up_to_a_later_failure(record):
    play(record, 20, 10)
    assert not record.ends(3600, 1).findings


def test_a_machine_that_slept_is_no_stall(record):
    play(record, 10, 9)
    for time in range(3600, 3610):
        record.sample(time, job=dict.fromkeys(("cpu_ms", "io_bytes", "output_bytes"), (time - 3591) * 1000))
    assert not record.ends(3610, 0).findings


def test_a_late_sample_does_not_stand_for_all_of_its_delay(record):
    play(record, 10, 10)
    short = {Host: {0: Host(memory_total=100 * GIB, memory_available=GIB)}}
    record.sample(50, top={"state": ord("D")}, more=short)
    assert not record.ends(50, 0).findings


def test_a_suspended_job_is_not_stalled(record):
    play(record, 400, 0, top={"state": ord("T")})
    assert not record.verdict().findings


def test_work_on_the_gpu_is_progress(record):
    play(record, 400, 0, more={Gpu: {0: Gpu(utilization=99, job_processes=1)}})
    assert not record.ends(400, 0).findings


@pytest.mark.parametrize(("status", "expected"), [(None, True), (-15, True), (0, False)])
def test_a_busy_job_that_has_fallen_silent_is_possibly_stalled(record, status, expected):
    play(record, 400, 100, counters=("io_bytes", "output_bytes"))
    verdict = record.verdict() if status is None else record.ends(400, status)
    assert [finding.possible for finding in verdict.findings] == [True] * expected


def test_a_job_that_is_often_silent_for_long_is_not_stalled(record):
    for time in range(1190):
        record.sample(time, job=dict.fromkeys(("io_bytes", "output_bytes"), time // 150))
    assert not record.ends(1190, -15).findings


@pytest.mark.parametrize(("waited_per_second", "expected"), [(6, {"cpu_throttled"}), (0.01, set())])
def test_throttling_counts_when_time_is_lost_to_it(record, waited_per_second, expected):
    for time in range(60):
        counters = {"cpu_nr_throttled": time * 10, "cpu_throttled_usec": int(time * waited_per_second * 1e6)}
        record.sample(
            time,
            job={"cpu_ms": time * 2000},
            cgroup={"cpu_quota_usec": 200_000, "cpu_period_usec": 100_000, **counters},
        )
    verdict = record.ends(60, 0)
    assert kinds(verdict) == expected
    assert verdict.suggested.cpus == (8 if expected else 2)


def test_a_neighbour_is_not_blamed_for_throttling_that_went_unsampled(record):
    quota = {
        "cpu_quota_usec": 100_000,
        "cpu_period_usec": 100_000,
        "cpu_nr_throttled": 0,
        "cpu_throttled_usec": 0,
    }
    for time in range(3):
        record.sample(time, cgroup=quota)
    record.add(
        JobExited(time=60, status=0, cgroup=quota | {"cpu_nr_throttled": 600, "cpu_throttled_usec": 10**8})
    )
    [finding] = record.verdict().findings
    assert finding.advice.startswith("Ask for more CPUs")


@pytest.mark.parametrize(("tenths_waiting", "expected"), [(8, {"disk_wait"}), (2, set())])
def test_disk_wait(record, tenths_waiting, expected):
    for time in range(100):
        record.sample(time, top={"state": ord("D" if time % 10 < tenths_waiting else "R")})
    assert kinds(record.ends(100, 0)) == expected


@pytest.mark.parametrize(("available", "expected"), [(8, {"host_memory_pressure"}), (50, set())])
def test_pressure_is_the_hosts_only_when_it_is_short(record, available, expected):
    for time in range(30):
        host = Host(
            memory_total=100 * GIB, memory_available=available * GIB, pressure_memory_usec=time * 400_000
        )
        record.sample(time, more={Host: {0: host}})
    assert kinds(record.ends(30, 0)) == expected


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ({"utilization": 95}, set()),
        ({"utilization": 12}, {"gpu_starved"}),
        ({"utilization": 12, "job_processes": 0}, set()),
        ({"utilization": None}, set()),
        ({"clock_reasons": 0x40, "sm_clock_mhz": 900}, {"gpu_throttled"}),
        ({"clock_reasons": 0x4, "sm_clock_mhz": 600}, {"gpu_throttled"}),
        ({"clock_reasons": 0x4, "sm_clock_mhz": 1750}, set()),
        (
            {"clock_reasons": 0x4, "sm_clock_mhz": 760, "sm_clock_max_mhz": 1590, "power_limit_mw": 70_000},
            set(),
        ),
        ({"clock_reasons": 0x1, "sm_clock_mhz": 300}, set()),
    ],
)
def test_gpu_findings(record, gpu, expected):
    usual = {"utilization": 95, "job_processes": 1, "sm_clock_max_mhz": 1980}
    for time in range(60):
        record.sample(time, more={Gpu: {0: Gpu(**usual | gpu)}})
    assert kinds(record.ends(60, 0)) == expected
