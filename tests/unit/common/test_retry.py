from itertools import islice

from tachograph.common.retry import backoff


def test_pauses_grow_to_their_ceiling_and_stay_there():
    assert list(islice(backoff(1, 5), 5)) == [1, 2, 4, 5, 5]
    assert list(islice(backoff(1, 100, factor=3), 3)) == [1, 3, 9]


def test_jitter_shortens_each_pause_by_up_to_a_half():
    pairs = list(islice(zip(backoff(1, 8), backoff(1, 8, jitter=True)), 100))
    assert all(plain / 2 <= jittered <= plain for plain, jittered in pairs)
    assert len(set(pairs[3:])) > 1
