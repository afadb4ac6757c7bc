"""Whether time and memory grow no faster than the work. Run it as `python -m benchmarks.scaling`.

Each measurement compares a usual size with ten times that, by CPU time and peak memory. What a run of no size
costs is taken off both, or starting Python would hide the rest. Names on the command line choose among the
measurements. It exits with 1 if a target is missed.
"""

import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

from benchmarks.recorder_cost import cpu_seconds, memory, record, report, store
from tachograph.common.units import DAY, GIB, MIB
from tachograph.record.events import JobExited, OomCounted
from tachograph.record.tables import Process
from tests.helpers.command import TACHO, is_alive, python, until
from tests.helpers.long_records import gpu_node
from tests.helpers.records import Record

GROWTH, ALLOWANCE = 10, 1.5  # for noise, and for data that outgrows the CPU's caches
# A cost below these cannot be told from none.
MIN_COSTS = {"CPU": 0.05, "memory": 2 * MIB}
MEASURED_SECONDS = 10
MAX_ROUNDS, ENOUGH_CPU_SECONDS = 12, 8
READERS = ("why", "ls", "report -o report.html")

FORKS = """
import os, time
for _ in range({}):
    if not os.fork():
        break
time.sleep(300)
"""
# From a small process, since a child's peak memory begins at its parent's.
MEASURES = """
import os, sys
silence = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=silence), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
sys.exit(status != 0)
"""


def compare(name, usual, costs_at):
    """`costs_at` gives, for a size, each part's CPU seconds and bytes."""
    none, small, large = (costs_at(size) for size in (0, usual, GROWTH * usual))
    met = []
    for part in none:
        for (measure, floor), base, few, many in zip(MIN_COSTS.items(), none[part], small[part], large[part]):
            shown = [f"{it:.2f} s" if measure == "CPU" else f"{it / MIB:.0f} MiB" for it in (base, few, many)]
            ratio = max(0, many - base) / max(floor, few - base)
            detail = "{} at none, {} at {usual}, {} at {large}".format(
                *shown, usual=usual, large=GROWTH * usual
            )
            met.append(report(f"{name}, {measure} of {part}", ratio, GROWTH * ALLOWANCE, detail))
    return all(met)


def command_cost(tacho, *words):
    """With all the processes that it waited for."""
    cost = subprocess.check_output([*python(MEASURES), TACHO, *words], env=tacho.env, cwd=tacho.folder)
    return tuple(map(float, cost.split()))


def least(cost):
    """Of many rounds where they are cheap, since the differences between small costs drown in noise."""
    costs = [cost(), cost()]
    while len(costs) < MAX_ROUNDS and sum(cpu for cpu, _ in costs) < ENOUGH_CPU_SECONDS:
        costs.append(cost())
    return min(costs)


def reading_costs(tacho, readers=READERS):
    def first_reading(words):
        for index in tacho.home.glob("runs/*/index"):
            shutil.rmtree(index)
        return command_cost(tacho, *words.split())

    return {f"`{words.split()[0]}`": least(partial(first_reading, words)) for words in readers}


@contextmanager
def recording(tacho, job):
    """Gives the pids of tacho's own processes, and lets them finish the record afterwards."""
    _, ours = record(tacho, job)
    try:
        yield ours
    finally:
        os.killpg(ours[0], signal.SIGTERM)
        until(lambda: not any(map(is_alive, ours)))


def processes():
    def costs_at(count):
        with store() as tacho, recording(tacho, python(FORKS.format(count))) as ours:
            until(
                lambda: (last := tacho.recordings()[0].samples.last()) and len(last.rows(Process)) > count,
                120,
            )
            before, samples = cpu_seconds(ours), len(list(tacho.recordings()[0].samples))
            time.sleep(MEASURED_SECONDS)
            spent, samples = cpu_seconds(ours) - before, len(list(tacho.recordings()[0].samples)) - samples
            return {"100 samples": (100 * spent / samples, memory(ours, b"Pss:"))}

    return compare("processes", 100, costs_at)


def generated_processes():
    def costs_at(count, seconds, readers):
        with store() as tacho:
            gpu_node(tacho.home / "runs/generated", seconds if count else 10, processes=count + 1)
            return reading_costs(tacho, readers)

    # Of a longer run the verdict reads seven blocks, whose lengths differ by chance from record to record.
    short = compare("processes for 5 min", 200, lambda count: costs_at(count, 300, ["why", "ls"]))
    return compare("processes for 30 min", 200, lambda count: costs_at(count, 1800, READERS[-1:])) and short


def length():
    def costs_at(days):
        with store() as tacho:
            gpu_node(tacho.home / "runs/generated", days * DAY + 10)
            return reading_costs(tacho)

    return compare("days", 1, costs_at)


def output():
    def costs_at(mib):
        with store() as tacho:
            job = f"yes 'step 1 loss 0.25' | head -c {mib * MIB}"
            running = least(partial(command_cost, tacho, "run", "sh", "-c", job))
            return {"`run`": running} | reading_costs(tacho, ["logs", *READERS])

    return compare("MiB of output", 100, costs_at)


def children():
    """At one pace, and counted from the first child, since the cost of the recorder's start is noisy."""
    usual = 1000

    def costs_of_a_run(count):
        # A hundred at a time, each long enough to be seen.
        job = f"echo > go; seq {count} | xargs -r -P 100 -I _ sleep 0.3; touch done; read line"
        with store() as tacho:
            os.mkfifo(tacho.folder / "go")
            with recording(tacho, ["--interval", "0.1s", "sh", "-c", job]) as ours:
                tacho.sampled(5)
                before = cpu_seconds(ours)
                (tacho.folder / "go").read_text()
                until((tacho.folder / "done").exists, 300)
                return cpu_seconds(ours) - before, memory(ours, b"Pss:")

    def costs_at(count):
        runs = [costs_of_a_run(count) for _ in range(3 if count == usual else 1)]
        return {"the recorder": tuple(map(statistics.median, zip(*runs)))}

    return compare("short-lived children", usual, costs_at)


def generated_children():
    """Five come and go each second, and one in a hundred is killed for memory."""

    def costs_at(count):
        with store() as tacho:
            limits = {"memory": 16 * GIB, "cpus": None, "shm": None}
            run = Record(tacho.home / "runs/generated", limits_set=limits)
            for second in range(count // 5 + 1):
                keys = range(5 * second + 1, 5 * second + 6)
                for key in keys:
                    run.process(key, second)
                if second % 20 == 1:
                    run.add(OomCounted(time=second))
                counter = {"oom_kill": (second + 19) // 20}
                run.sample(second, GIB + second * MIB, dict.fromkeys(keys, 50 * MIB), cgroup=counter)
                for key in keys:
                    run.process_ended(second + 0.5, key, -9 if key % 100 == 1 else 0)
            run.add(JobExited(time=second + 1, status=0))
            return reading_costs(tacho)

    return compare("short-lived children", 5000, costs_at)


MEASUREMENTS = (processes, generated_processes, length, output, children, generated_children)

if __name__ == "__main__":
    chosen = [each for each in MEASUREMENTS if each.__name__ in sys.argv[1:] or not sys.argv[1:]]
    results = [measurement() for measurement in chosen]
    sys.exit(not all(results))
