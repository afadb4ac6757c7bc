"""When the recorder says that a job has stopped."""

from tachograph.common.units import MINUTE
from tachograph.record.events import Hung, Resumed
from tachograph.record.frames import Frame
from tachograph.record.tables import JobTotals, Process, Sample
from tachograph.recorder.sampler.hang_watch import HangWatch
from tachograph.recorder.sampler.probes.steps import StepsProbe
from tachograph.recorder.sampler.stacks.stillness import Still

LINE = Frame("/app/train.py", 88, "main")


class Events(list):
    add = list.append


def watched(seconds, cores, spinning=0, moves_at=(), state="S"):
    """A job that steps for a minute, and then keeps to one line, but for `moves_at`."""
    events, warnings, stepped_at = Events(), [], 0
    watch = HangWatch(events, [])
    for time in range(1, seconds):
        stepped_at = time if time <= MINUTE or time in moves_at else stepped_at
        sample = Sample(time, {JobTotals: {0: JobTotals(cpu_ms=int(1000 * time * cores), io_bytes=time)}})
        sample.tables[Process] = {0: Process(state=ord(state))}
        warnings.append(watch.update(sample, Still(stepped_at, spinning, [LINE]), stepped_at))
    return [type(it) for it in events], list(filter(None, warnings))


def test_one_warning_with_the_line_however_often_it_hangs():
    events, [warning] = watched(20 * MINUTE, 0.01, moves_at={10 * MINUTE})
    assert events == [Hung, Resumed, Hung] and "train.py:88 in main" in warning


def test_ranks_that_spin_as_they_wait_are_hung():
    assert watched(7 * MINUTE, 8, spinning=8)[0] == [Hung]


def test_a_main_thread_that_waits_for_others_at_work_is_not():
    assert watched(20 * MINUTE, 4) == ([], [])


def test_nor_is_one_whose_threads_get_no_core():
    assert watched(20 * MINUTE, 0.01, state="R") == ([], [])


def test_a_job_whose_steps_are_always_slow_is_not():
    assert watched(60 * MINUTE, 0.01, moves_at=range(0, 9999, 4 * MINUTE)) == ([], [])


def steps_counted(*lines):
    probe = StepsProbe(None, None)
    for time, line in enumerate(lines):
        probe.take([line], time)
    return [it.row.done for it in probe._counters.values()]


def test_steps_are_counted_from_bars_and_lines_and_through_epochs():
    assert steps_counted(*(b"epoch 1: 9%%| %d/100 [00:01<00:09]" % it for it in (10, 60, 20))) == [110]
    assert steps_counted(b"step 1,000 loss 0.5", b"step 1,500 loss 0.4") == [500]
    assert steps_counted(b"epoch 1/9 loss 0.5", b"epoch 3/9 loss 0.4") == [2]
    assert steps_counted(*(b"epoch 0/0 \x1b[37m%d/80\x1b[0m \x1b[2m0:00:12" % it for it in (9, 30))) == [21]
    assert steps_counted(b"step 0.25s", b"batch 1e4", b"/data/step 4") == []
