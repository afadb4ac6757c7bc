"""Detectors give their episodes as numbers, with no rule asked."""

import pytest

from tachograph.analysis.episodes.growth import job_growth
from tachograph.analysis.episodes.stall import Stall, stalls
from tachograph.analysis.run import RunModel
from tachograph.common.units import GIB, MIB
from tachograph.record.events import ClockCompared
from tachograph.record.run import StoredRun
from tests.helpers.records import Record


def model_of(record):
    return RunModel(StoredRun.open(record.run_folder).recordings())


def test_every_stall_is_an_episode(tmp_path):
    record, done = Record(tmp_path), 0
    for time in range(0, 3000, 10):
        done += not (500 < time <= 900 or 2000 < time <= 2600)
        record.sample(time, job=dict.fromkeys(("cpu_ms", "io_bytes", "output_bytes"), done * 10_000))
    record.ends(3000, 0)
    assert stalls(model_of(record).nodes[0], None) == [Stall(500, 900, 1), Stall(2000, 2600, 1)]


def test_growth_has_its_start_end_and_rate(tmp_path):
    record = Record(tmp_path)
    for time in range(101):
        record.sample(time, GIB + time * 10 * MIB)
    growth = job_growth(model_of(record.stays_running()).nodes[0])
    assert (growth.start, growth.end, growth.rate) == (0, 100, pytest.approx(10 * MIB))


def test_a_run_puts_its_nodes_on_one_clock(tmp_path):
    first, second = Record(tmp_path, "a", started_at=1000), Record(tmp_path, "b", started_at=1007)
    second.add(ClockCompared(time=1, offset=-2))
    first.ends(20, 0)
    second.ends(20, 0)
    run = model_of(first)
    assert [(run.offset(node), run.common_time(node, 5)) for node in run.nodes] == [(0, 1005), (7, 1010)]
    assert run.duration == 27
