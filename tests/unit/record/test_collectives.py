"""The stream of collectives, written and read back."""

import pytest

from tachograph.record import layout
from tachograph.record.collectives import LATEST_AT_REST, CollectiveHistory, arrivals
from tests.helpers.records import Record, call_site

REDUCE, BARRIER, SEND = call_site("all_reduce", 7), call_site("barrier", 9), call_site("send", 11)


def steps(count, late=0.0):
    return [(step / 50 + late, BARRIER if step % 4 == 3 else REDUCE) for step in range(count)]


def history_of(folder, calls, every=1):
    record = Record(folder)
    record.collectives(calls, every)
    return CollectiveHistory(record.folder)


def at(history, time):
    return history.between(time, time)[-1].ranks


def test_counts_are_kept_by_site_and_time(tmp_path):
    history = history_of(tmp_path, {1: steps(1000), 2: steps(400)})
    assert history.between(0.5, 0.5) == []
    assert at(history, 4.5)[1].counts == {REDUCE: 150, BARRIER: 50}
    assert {process: rank.begun for process, rank in at(history, 99).items()} == {1: 1000, 2: 400}
    assert [state.ranks[1].begun for state in history.outline()] == list(range(50, 1001, 50))


def test_a_rank_that_has_stopped_has_its_latest_calls(tmp_path):
    calls = at(history_of(tmp_path, {1: steps(1005)}), 99)[1].calls
    assert [call.number for call in calls[-LATEST_AT_REST:]] == list(range(1006 - LATEST_AT_REST, 1006))
    assert calls[-1] == (1005, REDUCE, pytest.approx(20.08))


def test_a_send_does_not_shift_the_numbers(tmp_path):
    history = history_of(tmp_path, {1: [(0.1, SEND), (0.2, BARRIER), (0.3, SEND)], 2: [(0.4, BARRIER)]})
    assert [call.site for call in at(history, 1)[1].calls] == [SEND, BARRIER, SEND]
    assert arrivals(history.outline()) == {1: {1: (1, BARRIER, 0.2), 2: (1, BARRIER, 0.4)}}


def test_nodes_keep_mostly_the_same_collectives_and_favour_no_site(tmp_path):
    one = arrivals(history_of(tmp_path / "a", {1: steps(20_000)}, every=7).outline())
    other = arrivals(history_of(tmp_path / "b", {1: steps(20_000, late=0.005)}, every=9).outline())
    common = one.keys() & other.keys()
    assert len(common) > len(other) / 2
    assert all(other[number][1].time - one[number][1].time == pytest.approx(0.005) for number in common)
    assert 0.15 < sum(one[number][1].site == BARRIER for number in common) / len(common) < 0.35


def test_a_site_whose_definition_is_torn_is_left_out(tmp_path):
    record = Record(tmp_path)
    record.collectives({1: steps(4)})
    with open(f"{record.folder}/{layout.COLLECTIVES}.sites", "r+") as file:
        file.truncate(len(file.read()) - 5)
    assert at(CollectiveHistory(record.folder), 9)[1].counts == {REDUCE: 3}
