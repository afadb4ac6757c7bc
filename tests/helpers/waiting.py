"""Jobs that last until the sampler has seen what a test needs, however busy the machine."""

import subprocess

from tachograph.record.tables import Process
from tests.helpers.command import until

READS_A_LINE = ["sh", "-c", "read line"]


def await_sample(tacho, condition):
    """Until the latest run's latest sample meets the condition."""
    until(lambda: (found := tacho.recordings()) and (last := found[-1].samples.last()) and condition(last))


def run_until(tacho, condition, command, *flags, **options):
    """Like `tacho.run`, for a job that ends on a line of input, which it gets after such a sample."""
    earlier = len(tacho.recordings())
    process = tacho.start("run", *flags, "--", *command, **options)
    until(lambda: len(tacho.recordings()) > earlier)
    await_sample(tacho, condition)
    printed, said = process.communicate("\n")
    return subprocess.CompletedProcess(process.args, process.returncode, printed, said)


def has(*tables):
    return lambda sample: all(sample.rows(table) for table in tables)


def has_processes(count):
    return lambda sample: len(sample.rows(Process)) == count
