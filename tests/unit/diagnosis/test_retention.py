"""What glibc keeps counts if it lasted, whatever the last snapshot caught of the job's way out."""

import pytest

from tachograph.common.units import MIB
from tachograph.record.heap import WHOLE_JOB
from tachograph.record.tables import HeapTotals
from tests.helpers.command import kinds
from tests.helpers.records import TOP_PID


@pytest.mark.parametrize(("freed_at", "expected"), [(2, {"allocator_retention"}), (9.5, set())])
def test_a_slow_teardown(record, freed_at, expected):
    for time, memory, retained in [(1, 270, 0), (freed_at, 270, 260), (10, 78, 58), (11, 30, 10)]:
        totals = {
            WHOLE_JOB: HeapTotals(memory * MIB),
            TOP_PID: HeapTotals(memory * MIB, retained=retained * MIB),
        }
        record.heap.append(time, [], totals)
    assert kinds(record.ends(12, 0)) == expected
