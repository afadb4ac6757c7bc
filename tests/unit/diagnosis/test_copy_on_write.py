"""Forked workers that copy their parent's pages raise PSS, and leave RSS as it was."""

import pytest

from tachograph.common.units import GIB, MIB
from tachograph.record.tables import Pss
from tests.helpers.command import kinds

# What each of two workers gains in a step, in MiB: to its RSS, and to its PSS.
STEPS = {
    "copying": (0, 200, True),
    "only sharing": (0, 0, False),
    "allocating": (200, 200, False),
    "copying a little": (0, 10, False),
}


@pytest.mark.parametrize("name", STEPS)
def test_only_copies_are_copy_on_write(record, name):
    rss_gain, pss_gain, is_found = STEPS[name]
    for key in (1, 2):
        record.process(key)
    for time in range(20):
        steps = min(time, 2)
        worker = Pss(time, anon=GIB + steps * rss_gain * MIB, pss_anon=GIB // 3 + steps * pss_gain * MIB)
        rows = {0: Pss(time, anon=GIB, pss_anon=GIB // 3), 1: worker, 2: worker}
        record.sample(time, workers={1: MIB, 2: MIB}, more={Pss: rows})
    assert kinds(record.ends(20, 0)) == ({"cow_growth"} if is_found else set())
