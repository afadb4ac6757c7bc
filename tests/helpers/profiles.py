"""A small profile, for the tests of its formats."""

from tachograph.analysis.profile.model import Profile
from tachograph.common.units import MIB
from tachograph.profiling.report import ProfileReport, ReportPart
from tachograph.record.frames import Frame
from tachograph.record.heap import StackTotal

MAIN = Frame("/app/train.py", 30, "<module>", "main()", own=True)
LOAD = Frame("/app/data.py", 8, "load", "cache[key] = np.ones(shape)", own=True)
STEP = Frame("/app/train.py", 12, "step", "loss = model(batch)", own=True)
ONES = Frame("/env/site-packages/numpy/numeric.py", 200, "ones")
BYSTANDER = Frame("/app/train.py", 2, "bystander", own=True)


def holding(pid, stack, size, library="libc.so.6", arena=False):
    return StackTotal(pid, stack, library, arena, size * MIB, size * MIB)


def part(node, entries, labels):
    return ReportPart(Profile(node, entries), labels)


PROFILE = ProfileReport(
    "calm-otter",
    "now",
    [
        part(
            "node-a",
            [
                holding(1, (ONES, LOAD, MAIN), 500),
                holding(2, (ONES, LOAD, MAIN), 100),
                holding(1, (STEP, MAIN), 300),
                holding(1, (BYSTANDER, MAIN), 100, "polars.so", arena=True),
            ],
            {1: "pid 1, python", 2: "pid 2, worker"},
        )
    ],
)
