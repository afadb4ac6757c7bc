"""Jobs that do the same whatever else the machine is doing."""

import textwrap

from tachograph.common.units import MIB
from tests.helpers.command import kinds, until

# What other work on the machine can cause.
_OF_THE_MACHINE = {"cpu_contention", "disk_wait", "host_memory_pressure"}

# It goes by the clock, and so makes up for any time in which it did not get to run.
STEADY_LEAK = """
import time
kept, start = [], time.monotonic()
while len(kept) < 400:
    kept.append(b"x" * (1 << 20))
    time.sleep(max(0, start + len(kept) * {seconds_per_mib} - time.monotonic()))
"""
# Reading the file also keeps the job from looking stalled meanwhile.
_AWAIT_SAMPLES = """
import os, time
started = time.monotonic()
def await_samples(count, seconds=0):
    path, sizes = os.path.join(os.path.dirname(os.environ["TACHO_MARKS"]), "samples"), set()
    deadline = time.monotonic() + seconds
    while len(sizes) <= count or time.monotonic() < deadline:
        time.sleep(0.05)
        if os.path.exists(path):
            with open(path, "rb") as samples:
                sizes.add(len(samples.read()))
def plateau():
    await_samples(8, seconds=2.5 + 2 * (time.monotonic() - started))
"""


def awaiting_samples(code):
    """The job's code, with two functions that it may call.

    `await_samples(count, seconds)` lasts for at least both. `plateau()` lasts until the job's memory has been
    level for most of its life, however slowly it loaded: a shorter rest may be a pause in a leak.
    """
    return _AWAIT_SAMPLES + textwrap.dedent(code)


def findings(verdict):
    """The kinds of those that are about the job itself."""
    return kinds(verdict) - _OF_THE_MACHINE


def once_seen(tacho, job, within=(), processes=1):
    """Gives the job the line that it waits for once that many processes have been sampled. Returns stderr."""
    process = tacho.start("run", "--", *job, within=within)
    tacho.sampled()
    until(lambda: len(tacho.recordings()[0].processes) >= processes)
    return process.communicate("\n")[1]


def once_retention_is_seen(tacho, job, *flags, within=()):
    """The verdict of a job that gets its line once a snapshot has measured what glibc keeps."""
    process = tacho.start("run", *flags, "--", *job, within=within)

    def retained():
        return sum(row.retained or 0 for row in until(tacho.recordings)[0].heap.last().totals.values())

    until(lambda: retained() >= 150 * MIB, 90)
    process.communicate("\n")
    return tacho.why()
