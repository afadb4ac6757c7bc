"""Jobs that do the same whatever else the machine is doing."""

from tests.helpers.command import kinds, until

# What other work on the machine can cause.
_OF_THE_MACHINE = {"disk_wait", "host_memory_pressure"}

# It goes by the clock, and so makes up for any time in which it did not get to run.
STEADY_LEAK = """
import time
kept, start = [], time.monotonic()
while len(kept) < 400:
    kept.append(b"x" * (1 << 20))
    time.sleep(max(0, start + len(kept) * {seconds_per_mib} - time.monotonic()))
"""


def findings(verdict):
    return kinds(verdict) - _OF_THE_MACHINE


def once_seen(tacho, job, within=(), processes=1):
    """Gives the job the line that it waits for once that many processes have been sampled. Returns stderr."""
    process = tacho.start("run", "--", *job, within=within)
    tacho.sampled()
    until(lambda: len(tacho.recordings()[0].processes) >= processes)
    return process.communicate("\n")[1]
