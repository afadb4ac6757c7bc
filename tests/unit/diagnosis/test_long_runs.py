"""Generated runs of a whole day, with a heap, since real runs are far longer than any job in a test."""

import random

import pytest

from tachograph.common.units import DAY, GIB, HOUR, MIB, MINUTE
from tests.helpers.command import kinds
from tests.helpers.records import Record, heap_of

SECONDS_APART = 8


def training(time):
    """What each function holds. Epochs of 7 minutes fill a buffer, and every 2 hours it saves."""
    return {
        "build_model": 3 * GIB * min(1, time / MINUTE),
        "warm_cache": 2 * GIB * min(1, time / (3 * HOUR)),
        "shuffle": 5 * GIB * (time % 421 / 421),
        "save": 3 * GIB * (time % (2 * HOUR) > 2 * HOUR - 30),
    }


def play(record, functions, heap_at=None):
    noise = random.Random(0)
    highest, snapshot_at, peak_at = 0, 0, 0
    for time in range(1, DAY, SECONDS_APART):
        sizes = functions(time)
        memory = int(sum(sizes.values()) + noise.uniform(200, 260) * MIB)
        record.sample(time, memory)
        if memory > 1.02 * highest or time >= snapshot_at + MINUTE:
            peak_at, snapshot_at, highest = time if memory > highest else peak_at, time, max(highest, memory)
            record.snapshot(time, heap_at(time) if heap_at else sizes, memory, peak_at)


DAYS = {
    "healthy": (training, None),
    "one line takes over from another": (
        lambda time: training(time) | {"raw": 2 * GIB * (1 - time / DAY), "decoded": 2 * GIB * time / DAY},
        None,
    ),
    "a leak of a fifth of a tooth": (lambda time: training(time) | {"log": GIB * time / DAY}, GIB),
    "a leak that begins at night": (
        lambda time: training(time) | {"log": 8 * GIB * max(0, time / DAY - 0.6)},
        8 * GIB,
    ),
}


@pytest.mark.parametrize("name", DAYS)
def test_a_day(tmp_path, name):
    record, (functions, leak_a_day) = Record(tmp_path, interval=SECONDS_APART), DAYS[name]
    play(record, functions)
    verdict = record.ends(DAY, 0)
    assert kinds(verdict) == ({"memory_growth"} if leak_a_day else set())
    assert [line.function for line in verdict.culprits] == (["log"] if leak_a_day else [])
    assert verdict.peak.memory > 12 * GIB
    for finding in verdict.findings:
        rate = float(finding.summary.split("by ")[1].removesuffix(" MiB an hour.")) * MIB
        assert rate == pytest.approx(leak_a_day / 24, rel=0.25)


def test_a_library_is_named_though_the_estimate_of_its_arena_pauses(tmp_path):
    def heap_at(time):
        gib = 6 if 0.4 < time / DAY < 0.85 else int(2 + 8 * time / DAY)
        heap = heap_of({"multiply": gib * GIB})
        arena = heap.sites[0]._replace(bytes=64 * GIB, arena=True, library="libarrow.so")
        return heap._replace(sites=(arena,))

    record = Record(tmp_path, interval=SECONDS_APART)
    play(record, lambda time: {"multiply": (2 + 8 * time / DAY) * GIB}, heap_at)
    verdict = record.ends(DAY, 0)
    said = [*verdict.evidence.values(), *(text for it in verdict.findings for text in it.evidence.values())]
    assert verdict.culprits == []
    assert any("and growing, was taken by libarrow.so" in text for text in said)
