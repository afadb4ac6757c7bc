"""The record of stacks: what is written can be asked about, for any stretch."""

import os
import random
from collections import Counter
from pathlib import Path

import pytest

from tachograph.common.units import DAY, HOUR
from tachograph.record import layout, slice_file, stacks
from tachograph.record.frames import OMITTED
from tachograph.record.stack_history import StackHistory
from tachograph.record.stack_writer import NameWriter, StackWriter, thin
from tachograph.record.stacks import Thread, Wait
from tests.helpers.generated_stacks import queued, running, sleeping, stack_of
from tests.helpers.records import Record

MAIN = "train.py:90 <module>"
LOADS = sleeping(Wait(stacks.PIPE_READ, "pipe:[7]", (101,)), MAIN, "train.py:10 main for batch in loader:")
COMPUTES = running(MAIN, "train.py:11 main", "torch/nn.py:5 forward")
STEPS = [(0.09, LOADS), (0.21, COMPUTES)]
POLLS = [
    (0.05, sleeping(stacks.TIMER, MAIN, "train.py:20 main", "train.py:41 wait")),
    (0.01, running(MAIN, "train.py:20 main", "train.py:40 wait", "torch/store.py:3 check")),
]


@pytest.fixture
def record(tmp_path):
    return Record(tmp_path)


def tallies_by_line(history, count):
    return history.tallies(lambda thread: True, lambda thread, stack, state: stack[0].line, count=count)


def seconds_by_line(piece):
    found = Counter()
    for spent in piece.spent:
        found[spent.stack[0].line] += spent.seconds
    return found


def test_a_stretch_gives_its_seconds_by_stack_state_and_wait(record):
    record.runs(0, 200, {0: STEPS, 1: queued(MAIN)}, cpu={1: (2, 6, 8)})
    total = StackHistory(record.folder).total(20.5, 180.5)
    shares = {(it.thread.process, it.stack, it.state, it.wait): it.seconds / 160 for it in total.spent}
    expected = {(0, *LOADS): 0.3, (0, *COMPUTES): 0.7, (1, *queued(MAIN)): 1}
    assert shares == pytest.approx(expected, abs=0.03)
    assert total.cpu[1] == pytest.approx((320, 960, 8))
    assert LOADS.stack[0].source == "for batch in loader:"


def test_slices_show_when_a_thread_changed(record):
    record.runs(0, 100, {0: COMPUTES})
    record.runs(100, 200, {0: LOADS})
    history = StackHistory(record.folder)
    coarse = tallies_by_line(history, 10)
    assert 5 <= len(coarse) <= 20 and [it.start for it in coarse[1:]] == [it.end for it in coarse[:-1]]
    assert [it.seconds.get(5, 0) for it in coarse] == [max(0, min(it.end, 100) - it.start) for it in coarse]
    assert [it.end - it.start for it in tallies_by_line(history, 300)] == [1] * 200


def test_a_position_says_since_when_a_thread_has_not_moved(record):
    helper = Thread(0, 7, "saver", False)
    record.runs(0, 30, {0: COMPUTES, helper: COMPUTES})
    record.runs(30, 300, {0: LOADS})
    history = StackHistory(record.folder)
    assert {it.thread: it.asleep_since for it in history.at(20)} == {
        Thread(0, 100, "MainThread", True): None,
        helper: None,
    }
    for time in (100, 299.5, 1000):
        [found] = history.at(time)
        assert found[1:4] == LOADS and min(time, 300) - 0.5 <= found.time <= time
        assert 30 < found.since == found.asleep_since < 30.5


def test_single_samples_are_kept_for_the_last_minute_only(record):
    record.runs(0, 421, {0: STEPS})
    samples = StackHistory(record.folder).samples()
    assert 60 <= 421 - samples[0].time <= 120 and samples[-1].time > 420.9
    assert len(samples) == pytest.approx(10 * sum(it.seconds for it in samples))
    assert len(list(Path(record.folder).glob(layout.STACK_SAMPLES_PREFIX + "*"))) == layout.STACK_SEGMENTS


@pytest.mark.parametrize(("entered", "step"), [(100, 0.1), (5 * HOUR, 3)])
def test_a_poll_is_told_from_the_loop_around_it(record, entered, step):
    record.runs(0, entered, {0: STEPS}, step)
    record.runs(entered, 2 * entered, {0: POLLS}, step)
    history = StackHistory(record.folder)
    thread = history.at()[0].thread
    poll = history.loop(thread, 2 * entered, 300 * step)
    assert [it.line for it in poll.lines] == [40, 41] and poll.callers == stack_of(MAIN, "train.py:20 main")
    assert poll.since == pytest.approx(entered, abs=10 * step)
    training = history.loop(thread, entered, 300 * step)
    assert [it.line for it in training.lines] == [10, 11] and training.since == 0


def test_any_stretch_of_a_day_is_read_from_few_slices(record, monkeypatch):
    record.runs(0, DAY / 4, {0: COMPUTES}, step=3)
    record.runs(DAY / 4, DAY, {0: LOADS}, step=3)
    reads, read = [], slice_file.SliceFile.read
    monkeypatch.setattr(slice_file.SliceFile, "read", lambda *given: reads.append(1) or read(*given))
    found = seconds_by_line(StackHistory(record.folder).total(1234, DAY - 4321))
    assert found == pytest.approx({5: DAY / 4 - 1234, 10: DAY * 3 / 4 - 4321}) and len(reads) < 80


def test_thinning_keeps_the_total_the_large_rows_and_each_rows_expectation():
    random.seed(1)
    amounts = {(0,): 5000} | {(key,): key for key in range(1, 100)}
    totals = Counter()
    for _ in range(400):
        kept = thin(amounts, 10)
        assert len(kept) <= 10 and kept[(0,)] == 5000 and sum(kept.values()) == sum(amounts.values())
        totals.update(kept)
    assert sum(totals[(key,)] for key in range(1, 50, 2)) / 400 == pytest.approx(625, rel=0.15)


@pytest.mark.parametrize("name", [layout.STACK_NAMES, *layout.STACK_LEVELS[:2], "stacks.samples.000001"])
def test_damage_costs_time_and_invents_none(record, name):
    record.runs(0, 100, {0: STEPS})
    truth = seconds_by_line(StackHistory(record.folder).total())
    path, chance = Path(record.folder, name), random.Random(1)
    whole = path.read_bytes()
    for _ in range(10):
        at = chance.randrange(len(whole))
        path.write_bytes(chance.choice([whole[:at], whole[:at] + bytes(40) + whole[at + 40 :]]))
        history = StackHistory(record.folder)
        found = seconds_by_line(history.total())
        assert all(seconds <= truth[line] + 0.001 for line, seconds in found.items())
        assert name == layout.STACK_NAMES or (sum(found.values()) > 95 and history.at())


def test_the_writer_goes_on_after_a_full_store(tmp_path, monkeypatch):
    writer, write = StackWriter(str(tmp_path)), os.write
    thread = writer.names.thread(Thread(0, 1, None, True))

    def append(second):
        stack = writer.names.stack(stack_of(f"a.py:{second % 4 + 1} f"))
        writer.append(1000 * second, 1000 * second + 1000, [(thread, stack, 0, 0, 1000, 1000)], [])

    def tear(fd, data):
        if len(data) < 9:
            raise OSError("full")
        return write(fd, data[:-8])

    for second in range(7):
        monkeypatch.setattr(os, "write", tear if second in (1, 4) else write)
        if second in (1, 4):
            with pytest.raises(OSError, match="full"):
                append(second)
        else:
            append(second)
    assert seconds_by_line(StackHistory(tmp_path).total()) == {1: 1, 2: 1, 3: 2, 4: 1}


def test_endless_new_stacks_are_cut_to_the_frames_that_matter(tmp_path, monkeypatch):
    monkeypatch.setattr("tachograph.record.stack_writer._NAMES_BUDGET", (0, 500))
    names, numbers = NameWriter(str(tmp_path)), []
    for depth in range(1, 60):
        numbers.append(names.stack(stack_of(MAIN, *["torch/a.py:1 visit"] * depth)))
        names.flush(0)
    assert (
        numbers[-1]
        == numbers[-30]
        == names.stack((*stack_of("torch/a.py:1 visit"), OMITTED, *stack_of(MAIN), OMITTED))
    )


def test_a_record_without_stacks_has_none(tmp_path):
    history = StackHistory(tmp_path)
    assert history.end is None and not (history.at() or tallies_by_line(history, 1) or history.total().spent)
