"""The search for stretches with a share of trouble, against its definition."""

import random

import pytest

from tachograph.analysis.episodes.shares import Reading, _maximal


def best_stretches(scores, first, stop):
    """The shortest stretch with the highest sum, and then the same on either side of it."""
    every = [(sum(scores[a:b]), a - b, a, b) for a in range(first, stop) for b in range(a + 1, stop + 1)]
    score, _, start, end = max(every, default=(0, 0, 0, 0))
    if score <= 0:
        return []
    return [*best_stretches(scores, first, start), (start, end), *best_stretches(scores, end, stop)]


@pytest.mark.parametrize("share", [0.25, 0.5, 0.75])
def test_one_pass_finds_every_best_stretch(share):
    rng = random.Random(0)
    for _ in range(50):
        readings = [Reading(place, rng.choice([0, 8, rng.randrange(9)]), 8) for place in range(30)]
        found = [(it[0].interval, it[-1].interval + 1) for it in _maximal(readings, share)]
        assert found == best_stretches([it.bad_ms - share * it.known_ms for it in readings], 0, 30)
