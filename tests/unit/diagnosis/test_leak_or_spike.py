"""The heap tells a leak from a spike, wherever in the run it lies, and with or without sizes of blocks."""

from typing import NamedTuple

import pytest

from tachograph.common.units import DAY, GIB, HOUR, MIB, MINUTE
from tachograph.heap.model import ProcessHeap, Site
from tachograph.record.frames import Frame
from tachograph.record.heap import WHOLE_JOB
from tachograph.record.tables import HeapTotals
from tests.helpers.command import kinds
from tests.helpers.records import TOP_PID

LIMIT = 16 * GIB
PACKAGES = "/venv/lib/python3.12/site-packages"
PYTHON = "/usr/lib/python3.12"


class Held(NamedTuple):
    """What one stack holds. A name stands for a line of the user's, in a function of that name."""

    stack: str | tuple
    size: float
    block_size: float


def own(function):
    return Frame("/app/train.py", sum(map(ord, function)), function)


def calls(file, *functions):
    """Frames of a library, outermost first."""
    return tuple(Frame(file, line, function) for line, function in enumerate(functions, 10))[::-1]


def blocks(stack, count, size):
    return Held(stack, max(0, int(count)) * size, size)


def play(record, held_at, quiet=MINUTE, has_block_sizes=True, cpu_share=1.0, step=0.25):
    """A model of 6 GiB, and what `held_at` gives for the seconds since the `quiet` ones, up to the kill.

    Snapshots come as the recorder takes them: at each new high, and otherwise once a minute.
    """
    time, snapshot_at, peak_at, peak = 0, -MINUTE, 0, 0
    while True:
        held = [it for it in (Held("build", 6 * GIB, 64 * MIB), *held_at(time - quiet)) if it.size > 0]
        memory = int(sum(it.size for it in held))
        if memory > LIMIT:
            record.sample(time, 0, cgroup={"oom": 1, "oom_kill": 1})
            return record.ends(time, -9)
        record.sample(time, memory, job={"cpu_ms": int(1000 * time * cpu_share)})
        if memory > 1.02 * peak or time >= snapshot_at + MINUTE:
            snapshot_at, peak_at, peak = time, time if memory > peak else peak_at, max(peak, memory)
            sites = tuple(_site(it, has_block_sizes) for it in held)
            heap = ProcessHeap(TOP_PID, 1, True, False, (), memory, sites)
            record.snapshot(time, heap, memory, round(peak_at))
        time += step if time > quiet - 10 else max(1, (quiet - time) / 40)


def _site(held, has_block_size):
    stack = (own(held.stack),) if isinstance(held.stack, str) else held.stack
    size, block_size = int(held.size), int(held.block_size) if has_block_size else None
    return Site(stack, None, False, size, 1, size, None, 0, block_size)


def grown_by_copying(stack, size, time):
    """An array that is there twice for every other second."""
    return Held(stack, size * (1 + int(time) % 2), size)


LEAKS = {
    "many blocks": lambda t: [blocks("predict", 8 * t, 32 * MIB)],
    "fourteen large blocks": lambda t: [blocks("predict", t / 2, 700 * MIB)],
    "an array that grows by copying": lambda t: [grown_by_copying("predict", max(0, t) * 128 * MIB, t)],
    "after a sawtooth": lambda t: [
        blocks("batch", (t % 10 if t < 0 else 0), 700 * MIB),
        blocks("predict", 8 * t, 32 * MIB),
    ],
}
SPIKES = {
    "a checkpoint in stages": lambda t: [blocks(f"stage{n}", t > 5 * n, 1300 * MIB) for n in range(9)],
    "a checkpoint of many tensors": lambda t: [
        blocks((own("to_host"), own("save_checkpoint")), 8 * t, 32 * MIB)
    ],
    "three kept checkpoints": lambda t: [blocks("copy", 100 * (t // 10 + 1), 32 * MIB)],
    "six shards": lambda t: [blocks("load", t / 5, 1800 * MIB)],
    "an evaluation that had room the last time": lambda t: [
        blocks("optimizer", t > -14, 3 * GIB),
        blocks("predict", 8 * (t + 50 if t < -15 else t), 32 * MIB),
    ],
}
both_formats = pytest.mark.parametrize("has_block_sizes", [True, False], ids=["today", "release"])


@both_formats
@pytest.mark.parametrize("quiet", [3 * MINUTE, HOUR, 3 * DAY])
@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_that_begins_late(record, name, quiet, has_block_sizes):
    verdict = play(record, LEAKS[name], quiet, has_block_sizes)
    [finding] = verdict.findings
    assert (finding.kind, finding.origin.function) == ("memory_growth", "predict")
    assert finding.start == pytest.approx(quiet, abs=10)
    assert [line.function for line in verdict.culprits] == ["predict"]
    assert verdict.suggested.memory is None and "spike" not in verdict.evidence


@both_formats
@pytest.mark.parametrize("quiet", [MINUTE, HOUR])
@pytest.mark.parametrize("name", SPIKES)
def test_work_with_a_bound_is_no_leak(record, name, quiet, has_block_sizes):
    verdict = play(record, SPIKES[name], quiet, has_block_sizes)
    assert (verdict.cause, kinds(verdict)) == ("oom_kill", set())
    assert verdict.suggested.memory > LIMIT


def test_stages_are_no_leak_though_they_take_the_whole_run(record):
    assert kinds(play(record, SPIKES["a checkpoint in stages"], quiet=0)) == set()


def test_checkpoints_that_are_all_kept_are_a_leak(record):
    verdict = play(record, lambda t: [blocks("save_checkpoint", 20 * (t // 10), 32 * MIB)], quiet=0)
    assert kinds(verdict) == {"memory_growth"}


@pytest.mark.parametrize(("cpu_share", "expected"), [(1, {"memory_growth"}), (0.08, set())])
def test_one_copy_that_a_busy_machine_draws_out_is_no_leak(record, cpu_share, expected):
    assert kinds(play(record, LEAKS["many blocks"], cpu_share=cpu_share)) == expected


def test_a_burst_with_no_end_in_sight_gets_no_figure_that_may_die_again(record):
    verdict = play(record, lambda t: [blocks("predict", 200 * t, 32 * MIB)], step=0.1)
    assert (kinds(verdict), verdict.suggested.memory) == (set(), None)
    assert "does not show how much would be enough" in verdict.advice


def test_a_plateau_that_ends_in_a_jump_is_no_pause_in_growth(record):
    sizes = [2 + step / 5 for step in range(36)] + [9] * 20 + [9 + 1.7 * step for step in range(1, 5)]
    for time, size in enumerate(sizes):
        record.sample(time, size * GIB)
    record.sample(len(sizes), 0, cgroup={"oom": 1, "oom_kill": 1})
    assert kinds(record.ends(len(sizes), -9)) == set()


def slow_leak(record, worked_by, unlisted_at=None):
    """It is killed after 40 s of work. `worked_by` gives how much of that it has done at a time."""
    time = 0
    while (worked := worked_by(time)) < 40:
        held = [Held("load", 8 * GIB, 8 * GIB), blocks("decode", 4 * worked, 50 * MIB)]
        memory, sites = sum(it.size for it in held), tuple(_site(it, True) for it in held if it.size)
        record.sample(time, memory, job={"cpu_ms": int(1000 * worked)})
        totals = HeapTotals(memory, unlisted=100 * MIB if time == unlisted_at else 0)
        heap = ProcessHeap(TOP_PID, 1, True, False, (), memory, sites)
        record.heap.append(time, [heap], {WHOLE_JOB: HeapTotals(memory), TOP_PID: totals})
        time += 0.5
    record.sample(time, 0, job={"cpu_ms": 40_000}, cgroup={"oom": 1, "oom_kill": 1})
    verdict = record.ends(time, -9)
    return kinds(verdict), [it.function for it in verdict.culprits]


@pytest.mark.parametrize("pauses", [[(10, 20), (38, 20)], [(5, 15), (20, 15), (36, 15)], [(37, 60)]])
def test_a_leak_is_seen_however_often_the_job_is_held_up(record, pauses):
    def worked_by(time):
        for after, seconds in pauses:
            time -= min(seconds, max(0, time - after))
        return time

    assert slow_leak(record, worked_by) == ({"memory_growth"}, ["decode"])


def test_memory_that_is_given_back_does_not_prolong_the_imports(record):
    assert slow_leak(record, float, unlisted_at=39) == ({"memory_growth"}, ["decode"])


def test_the_librarys_frames_are_named_under_a_line_that_stands_for_the_whole_job(record):
    trainer = f"{PACKAGES}/transformers/trainer.py"
    train = (*calls(trainer, "train", "_inner_training_loop"), own("main"))
    concat = calls(f"{PACKAGES}/transformers/trainer_pt_utils.py", "add", "nested_concat", "<genexpr>")
    evaluate, step = (*concat, *calls(trainer, "evaluation_loop"), *train), (*calls(trainer, "step"), *train)
    verdict = play(
        record,
        lambda t: [blocks(step, t % 5 if t < 0 else 0, 2 * GIB), blocks(evaluate, 8 * t, 32 * MIB)],
        quiet=HOUR,
    )
    assert (kinds(verdict), verdict.culprits[0].function) == ({"memory_growth"}, "main")
    inside = "train > evaluation_loop > add > nested_concat, at transformers/trainer_pt_utils.py:12"
    assert verdict.evidence["inside"] == inside and "preprocess_logits_for_metrics" in verdict.advice


@pytest.mark.parametrize(
    ("file", "function", "named"),
    [
        (f"{PYTHON}/multiprocessing/pool.py", "_handle_results", "a multiprocessing pool's result handler"),
        (f"{PYTHON}/concurrent/futures/process.py", "run", "a ProcessPoolExecutor's manager thread"),
        (f"{PACKAGES}/wandb/sender.py", "drain", "a thread that runs drain of wandb/sender.py"),
    ],
)
def test_a_thread_with_none_of_the_users_code_is_named(record, file, function, named):
    stack = (*calls(file, function, "recv"), *calls(f"{PYTHON}/threading.py", "_bootstrap", "run"))
    assert named in play(record, lambda t: [blocks(stack, 8 * t, 32 * MIB)]).evidence["thread"]
