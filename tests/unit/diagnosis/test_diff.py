"""What counts as a difference between two runs."""

import random

import pytest

from tachograph.analysis.profile.comparison import Amounts, Comparison, differences
from tachograph.analysis.profile.model import ProfileKind
from tachograph.record.frames import Frame

LOAD, FORWARD = Frame("/a/train.py", 5, "main", "load()", True), Frame("/a/train.py", 6, "main", "f()", True)


def amounts(*ranks, steps=1):
    found = Amounts(steps=steps)
    for rank, lines in enumerate(ranks):
        found.by_owner[rank].update({(frame,): seconds for frame, seconds in lines.items()})
    return found


def differing(before, after):
    return [it[1:] for it in differences(Comparison(ProfileKind.TIME, True, before, after))]


def test_a_line_is_known_in_another_folder_and_after_it_has_moved():
    moved = {it._replace(file="/b/train.py", line=it.line + 1): n for it, n in ((LOAD, 10), (FORWARD, 90))}
    assert differing(amounts({LOAD: 10, FORWARD: 90}), amounts(moved)) == []


def test_an_edited_line_is_one_difference():
    edited = LOAD._replace(source="load(slowly)")
    assert differing(amounts({LOAD: 10, FORWARD: 90}), amounts({edited: 50, FORWARD: 90})) == [
        (edited, 10, 50)
    ]


def test_more_steps_are_no_difference():
    assert (
        differing(amounts({LOAD: 10, FORWARD: 90}, steps=10), amounts({LOAD: 100, FORWARD: 900}, steps=100))
        == []
    )


def test_one_slow_rank_of_many_is_not_lost():
    usual = {LOAD: 10, FORWARD: 90}
    assert differing(amounts(*[usual] * 64), amounts(*[usual] * 63, usual | {LOAD: 40})) == [(LOAD, 10, 40)]


@pytest.mark.parametrize("samples", [30, 100, 1000])
def test_sampling_alone_is_hardly_ever_a_difference(samples):
    chance, lines = random.Random(samples), [LOAD._replace(line=n, source=str(n)) for n in range(6)]

    def sampled():
        drawn = chance.choices(lines, [1, 1, 2, 4, 8, 16], k=samples)
        return amounts({line: drawn.count(line) / 10 for line in lines})

    assert sum(bool(differing(sampled(), sampled())) for _ in range(200)) <= 2
