"""Slow jobs, on generated records. Each trouble is found in a run of any length, and decoys are not."""

import random

import pytest

from tachograph.common.units import DAY, HOUR, MINUTE
from tachograph.record import stacks
from tachograph.record.tables import Steps
from tests.helpers.command import kinds
from tests.helpers.generated_ranks import (
    ALL_REDUCE,
    COMPUTING,
    LOADING,
    SYNCING,
    TimedJob,
    in_worker,
)
from tests.helpers.generated_stacks import queued, running, sleeping

HEALTHY = [(0.09, COMPUTING), (0.01, LOADING)]
STARVED = [(0.09, COMPUTING), (0.21, LOADING)]
# The run's length, and the stretch of its trouble.
LENGTHS = pytest.mark.parametrize(
    ("length", "start", "end"),
    [(MINUTE, 0, MINUTE), (HOUR, 20 * MINUTE, 35 * MINUTE), (3 * DAY, 2 * DAY, 2 * DAY + 20 * MINUTE)],
    ids=["minute", "hour", "days"],
)


def only(verdict, kind):
    assert kinds(verdict) == {kind}
    return verdict.findings[0]


def lies_at(finding, start, end):
    blur = max(5, (end - start) / 2)
    return abs(finding.start - start) <= blur and abs(finding.end - end) <= blur


@LENGTHS
def test_a_loop_that_waits_for_busy_workers(tmp_path, length, start, end):
    job = TimedJob(tmp_path, length, workers=4)  # two are a validation's
    idle, busy = (
        in_worker(sleeping, stacks.POLL, "/usr/lib/python3.11/multiprocessing/queues.py:113 get"),
        in_worker(running, "data.py:17 encode WORDS.index(word)"),
    )
    job.play(start, {0: HEALTHY, 1: idle, 2: idle, 3: idle, 4: idle}, 0.1)
    job.play(end, {0: STARVED, 1: busy, 2: busy, 3: idle, 4: idle}, 0.1)
    job.play(length, {0: HEALTHY, 1: idle, 2: idle, 3: idle, 4: idle}, 0.1)
    found = only(job.ends(), "input_bound")
    assert (found.origin.function, found.origin.line, found.origin.pid) in {
        ("encode", 17, 101),
        ("encode", 17, 102),
    }
    assert found.evidence["workers"].startswith("Both were busy")
    assert lies_at(found, start, end) and "for batch in loader" in found.evidence["waited"]


@LENGTHS
@pytest.mark.parametrize("waiting", [ALL_REDUCE, SYNCING], ids=["gloo", "nccl"])
def test_the_straggler_is_the_rank_that_does_not_wait(tmp_path, length, start, end, waiting):
    job = TimedJob(tmp_path, length, ranks=4, has_gpu=waiting is SYNCING)
    even = dict.fromkeys(range(4), ((0.09, COMPUTING), (0.01, waiting)))
    slow = [(0.09, COMPUTING), (0.2, running("train.py:40 main", "train.py:12 augment")), (0.01, waiting)]
    job.play(start, even, 0.1)
    job.play(end, dict.fromkeys(range(4), ((0.09, COMPUTING), (0.21, waiting))) | {2: slow}, 0.1)
    job.play(length, even, 0.1)
    found = only(job.ends(), "straggler")
    assert (found.origin.rank, found.origin.function) == (2, "augment") and lies_at(found, start, end)


@pytest.mark.parametrize("length", [MINUTE, HOUR, 3 * DAY])
def test_steps_that_slow_down_name_the_line_that_grew(tmp_path, length):
    job, report = TimedJob(tmp_path, length), running("train.py:44 main", "train.py:16 report")
    job.play(length / 2, {0: [(0.09, COMPUTING), (0.01, report)]}, 0.1)
    job.play(length, {0: [(0.09, COMPUTING), (0.41, report)]}, 0.5)
    found = only(job.ends(), "slowdown")
    assert found.origin.function == "report" and "from 100 ms to 500 ms" in found.summary


def test_steps_that_only_wait_longer_for_a_core_are_contention(tmp_path):
    job = TimedJob(tmp_path, HOUR)
    job.play(HOUR / 2, {0: COMPUTING}, 0.1)
    job.play(HOUR, {0: [(0.1, COMPUTING), (0.2, COMPUTING._replace(state=queued().state))]}, 0.3)
    assert kinds(job.ends()) == {"cpu_contention"}


@pytest.mark.parametrize(
    ("other", "seconds", "expected"),
    [
        (sleeping(stacks.SOCKET, "train.py:47 main", "train.py:9 upload"), 40, {"pauses"}),
        (sleeping(stacks.SOCKET, "train.py:47 main", "train.py:9 upload"), 3, set()),
        (running("train.py:47 main", "train.py:20 validate"), 40, set()),
    ],
    ids=["long", "short", "validation"],
)
def test_pauses_count_only_if_they_cost_a_real_share_and_are_no_validation(
    tmp_path, other, seconds, expected
):
    job = TimedJob(tmp_path, 20 * MINUTE)
    while job.time < 18 * MINUTE:
        job.play(job.time + MINUTE, {0: COMPUTING}, 0.1)
        job.play(job.time + seconds, {0: other}, None)
    verdict = job.ends()
    assert kinds(verdict) == expected
    assert [it.origin.function for it in verdict.findings] == ["upload"] * len(expected)


def test_imports_and_compilation_are_normal(tmp_path):
    job = TimedJob(tmp_path, 4 * MINUTE, ranks=2)
    compiling = running("train.py:41 main", "torch/_inductor/compile_fx.py:9 compile_fx")
    job.play(
        MINUTE,
        dict.fromkeys(
            range(2), running("train.py:1 <module>", "torch/__init__.py:9 <module>", "torch/x.py:1 f")
        ),
        None,
    )
    job.play(3 * MINUTE, {0: compiling, 1: ALL_REDUCE}, None)
    job.play(4 * MINUTE, dict.fromkeys(range(2), HEALTHY), 0.1)
    assert kinds(job.ends()) == set()


def test_waiting_for_a_busy_gpu_is_no_fault_of_that_line(tmp_path):
    job = TimedJob(tmp_path, 10 * MINUTE, has_gpu=True)
    job.play(10 * MINUTE, {0: [(0.01, COMPUTING), (0.09, SYNCING)]}, 0.1)
    verdict = job.ends()
    spot = verdict.hotspots[0]
    assert (kinds(verdict), spot.line, spot.waits_for_gpu) == (set(), 43, True)
    assert (spot.share, spot.seconds) == (pytest.approx(0.9, abs=0.03), pytest.approx(540, abs=20))
    assert (verdict.progress.steps, verdict.progress.seconds_per_step) == pytest.approx((6000, 0.1), rel=0.01)


def test_a_gpu_starved_by_a_loader_that_sleeps_gets_its_line(tmp_path):
    job = TimedJob(tmp_path, 10 * MINUTE, has_gpu=True, utilization=10, cores=0.05)
    reading = sleeping(
        stacks.SOCKET,
        "train.py:39 main for batch in loader:",
        "torch/utils/data/dataloader.py:7 __next__",
        "data.py:8 __getitem__",
    )
    job.play(10 * MINUTE, {0: [(0.1, SYNCING), (0.9, reading)]}, 1)
    found = {it.kind: it.origin.function for it in job.ends().findings}
    assert found == {"gpu_starved": "__getitem__", "input_bound": "__getitem__"}


def test_slow_steps_show_their_rhythm_with_no_counter(tmp_path):
    job = TimedJob(tmp_path, 2 * MINUTE)
    job.play(2 * MINUTE, {0: [(1.5, COMPUTING), (0.5, running("train.py:44 main"))]}, None)
    progress = job.ends().progress
    assert (progress.steps, progress.seconds_per_step) == (None, pytest.approx(2, rel=0.05))


@pytest.mark.parametrize(
    ("values", "is_found"),
    [
        (["loss: 2.1", "loss: nan", "loss: nan", "loss: nan"], True),
        (["{'loss': 0.3}", "{'loss': inf}", "{'loss': nan}", "{'loss': nan}"], True),
        (["train/loss=1.2", *["train/loss=tensor(nan)"] * 3], True),
        (["loss 2.1", "loss nan", "loss nan", "loss nan", "loss 1.9"], False),
        (["loss 2.1 best_loss inf"] * 5, False),
        (["loss information is missing"] * 5, False),
    ],
)
def test_a_loss_that_turns_and_stays_so(record, values, is_found):
    for time, value in enumerate(values, 1):
        record.sample(time)
        record.prints(time, f"step {time} {value}\n")
    assert ("nan_loss" in kinds(record.ends(9, 0))) == is_found


def test_steps_that_all_come_within_a_second_have_no_trend(record):
    for tenth in range(1, 8):
        record.sample(tenth / 10, more={Steps: {0: Steps(tenth, 100 * tenth, tenth)}})
    verdict = record.ends(1, 0)
    assert (kinds(verdict), verdict.progress.steps) == (set(), 7)


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_short_phases_gets_a_verdict_that_lies_within_the_run(tmp_path, seed):
    draw = random.Random(seed)
    ranks, workers = draw.choice([0, 1, 3]), draw.choice([0, 2])
    job = TimedJob(tmp_path, MINUTE, ranks, workers, has_gpu=draw.random() < 0.3)
    doings = [
        COMPUTING,
        LOADING,
        ALL_REDUCE,
        SYNCING,
        HEALTHY,
        STARVED,
        running(),
        running("train.py:3 validate"),
    ]
    for _ in range(draw.randint(1, 5)):
        threads = {key: draw.choice(doings) for key in range(max(1, ranks) + workers) if draw.random() < 0.9}
        job.play(job.time + draw.choice([1, 2, 7, 20]), threads, draw.choice([None, 0.01, 0.5, 3]))
    if status := draw.choice([0, 1]):
        job.record.raises(job.time, "RuntimeError: Timed out waiting 9000ms for recv operation to complete")
    verdict = job.ends(status)
    assert verdict.cause == ("collective_error" if status else "ok")
    assert all(0 <= it.start <= it.end <= job.time + 1 for it in verdict.findings)
    assert sum(it.share for it in verdict.hotspots) <= 1.001
