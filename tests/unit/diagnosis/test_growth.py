"""Warm-up, a plateau, a sawtooth and page cache are no leak."""

import math
import random

import pytest

from tachograph.common.units import DAY, GIB, HOUR, MIB
from tachograph.record.tables import Host
from tests.helpers.command import kinds

# Memory in GiB, by the fraction of the run that has passed.
HEALTHY = {
    "steady": lambda x: 4,
    "warm-up": lambda x: 1 + 6 * min(1, x / 0.3),
    "long warm-up": lambda x: 1 + 6 * min(1, x / 0.8),
    "filling cache": lambda x: 8 - 7 * math.exp(-6 * x),
    "one step": lambda x: 2 if x < 0.7 else 6,
    "three phases": lambda x: 2 + 2 * int(x * 2.99),
    "late spike": lambda x: 3 if x < 0.99 else 12,
    **{
        f"{teeth} teeth": lambda x, teeth=teeth: 2 + 6 * (x * teeth % 1)
        for teeth in (1.98, 3.9, 12.9, 1080.3)
    },
}
LEAKING = {
    "linear": lambda x: 1 + 6 * x,
    "after warm-up": lambda x: 4 * min(1, 0.1 + x * 20) + 2 * x,
    "each epoch": lambda x: 2 + int(x * 11.5) / 2,
    "six epochs": lambda x: 2 + int(x * 6.4),
    "under a sawtooth": lambda x: 2 + 3 * x + 4 * (x * 29.5 % 1),
    "quickening": lambda x: 1 + 8 * x * x,
    "under spikes": lambda x: 1 + 3 * x + (8 if x * 5 % 1 < 0.05 else 0),
}


def play(record, shape, seconds, samples):
    noise = random.Random(1)
    for index in range(samples):
        size = shape(index / samples) * GIB + noise.uniform(0, 30 * MIB)
        record.sample(seconds * index / samples, size)


@pytest.mark.parametrize(("seconds", "samples"), [(20, 120), (DAY, 9000)])
@pytest.mark.parametrize("name", [*HEALTHY, *LEAKING])
def test_only_a_leak_is_growth(record, name, seconds, samples):
    if name == "1080.3 teeth" and samples < 1000:
        samples = 2000
    play(record, (HEALTHY | LEAKING)[name], seconds, samples)
    assert kinds(record.ends(seconds, 0)) == ({"memory_growth"} if name in LEAKING else set())


def test_the_rate_and_the_onset_are_told(record):
    play(record, lambda x: 2 + 3 * max(0, x * 4 - 1), 4 * HOUR, 3000)
    [finding] = record.ends(4 * HOUR, 0).findings
    rate, _, onset = finding.evidence["growth"].partition(" GiB an hour, steadily, since ")
    assert float(rate) == pytest.approx(3, rel=0.15)
    assert onset.startswith(("1 h", "4", "5"))


def test_page_cache_is_no_leak(record):
    for time in range(100):
        record.sample(
            time, cgroup={"memory_current": GIB + time * 150 * MIB, "memory_file": time * 150 * MIB}
        )
    assert not record.ends(100, 0).findings


def test_imports_are_no_leak(record):
    for step in range(80):
        record.sample(step / 10, 10 * MIB + step * 5 * MIB, top={"rss_file": step * 3 * MIB})
    assert not record.ends(8, 0).findings


def test_files_that_pile_up_in_shm_are_growth(record):
    for time in range(100):
        record.sample(time, cgroup={"memory_shmem": time * 50 * MIB})
    [finding] = record.ends(100, 0).findings
    assert finding.summary.startswith("Files in /dev/shm")


def killed(record, time):
    record.sample(time, 0, cgroup={"oom": 1, "oom_kill": 1})
    return record.ends(time, -9)


def test_a_leak_that_thrashes_at_the_limit_before_the_kill(record):
    for time in range(300):
        size = int(min(15.9, 1 + time / 7) * GIB)
        record.sample(time, size, cgroup={"memory_current": size, "memory_file": 0})
    verdict = killed(record, 300)
    assert (verdict.cause, kinds(verdict)) == ("oom_kill", {"memory_growth"})
    assert "3 min" in verdict.evidence["full"]
    assert verdict.suggested.memory is None


@pytest.mark.parametrize("tenths_at_limit", range(0, 40, 3))
def test_a_fast_leak_however_long_it_is_held_at_the_limit(record, tenths_at_limit):
    sizes = [2] * 15 + [7] * 5 + [7 + 8.8 * step / 22 for step in range(23)] + [15.8] * tenths_at_limit
    for step, size in enumerate(sizes):
        record.sample(step / 10, size * GIB, cgroup={"memory_current": int(size * GIB), "memory_file": 0})
    assert kinds(killed(record, len(sizes) / 10)) == {"memory_growth"}


@pytest.mark.parametrize("paused_at", [10, 15, 20, 26])
@pytest.mark.parametrize("is_sampled", [True, False], ids=["the job", "the sampler"])
def test_a_fatal_leak_is_seen_across_a_pause(record, paused_at, is_sampled):
    steps = [*range(paused_at), *[paused_at] * 9, *range(paused_at, 33)] if is_sampled else range(33)
    for tenth, step in enumerate(steps):
        if is_sampled or not paused_at - 5 <= step < paused_at + 3:
            record.sample(tenth / 10, (8 + step * 0.24) * GIB)
    assert kinds(killed(record, len(steps) / 10)) == {"memory_growth"}


@pytest.mark.parametrize("samples_back", range(1, 9))
def test_a_spike_after_a_short_plateau_whichever_sample_was_fullest(record, samples_back):
    for step in range(20):
        record.sample(step / 4, 12 * GIB + MIB * (step == 20 - samples_back))
    assert "from 12.0 GiB" in killed(record, 5).evidence["spike"]


def test_a_last_tooth_that_is_too_long_is_no_leak(record):
    play(record, lambda x: 1 + 34 * (x % 0.19 if x < 0.57 else x - 0.57), 60, 240)
    verdict = killed(record, 60)
    assert (verdict.cause, kinds(verdict)) == ("oom_kill", set())


def test_a_short_host_does_not_hide_a_leak_in_a_container(record):
    for time in range(100):
        host = Host(memory_total=512 * GIB, memory_available=GIB)
        record.sample(time, GIB + time * 150 * MIB, more={Host: {0: host}})
    verdict = killed(record, 100)
    assert "memory_growth" in kinds(verdict) and "full" not in verdict.evidence


def test_a_slow_spike_in_a_long_run_is_no_leak(record):
    for time in range(3640):
        record.sample(time, 6 * GIB + max(0, time - 3600) * 250 * MIB)
    verdict = killed(record, 3640)
    assert (verdict.cause, kinds(verdict)) == ("oom_kill", set())
    assert "from 6.0 GiB" in verdict.evidence["spike"]
    assert verdict.suggested.memory == 24 * GIB
