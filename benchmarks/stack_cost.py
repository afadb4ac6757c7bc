"""What always-on stacks cost, beside py-spy, and how true they are: `python -m benchmarks.stack_cost`.

Names on the command line choose among the measurements. It exits with 1 if a target is missed.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.recorder_cost import (
    LOOPBACK_ONLY,
    bytes_a_day,
    cpu_seconds,
    file_sizes,
    memory,
    record,
    report,
    store,
)
from benchmarks.scaling import command_cost, least
from tachograph.common.units import MIB, MINUTE
from tests.helpers.command import python
from tests.helpers.generated_ranks import ALL_REDUCE, COMPUTING, LOADING, TimedJob

SETTLING_SECONDS, MEASURED_SECONDS = 100, 60  # a run's first minutes are sampled more finely
WORKLOADS = Path(__file__).with_name("workloads")
PY_SPY = Path(sys.executable).with_name("py-spy")
NODES, RANKS_EACH = 128, 8

DEEP = """
import os, time
def down(depth):
    if depth: return down(depth - 1)
    while True:
        sum(range(2000))
        time.sleep({nap})
for _ in range(32):
    if not os.fork(): break
down(30)
"""
KNOWN_SHARES = """
import json, time
def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end: pass
def forward(): spin(0.05)
def backward(): spin(0.025)
def load(): time.sleep(0.02)
def log(): spin(0.005)
spent, deadline = dict.fromkeys((forward, backward, load, log), 0), time.monotonic() + 180
while time.monotonic() < deadline:
    for part in spent:
        began = time.perf_counter()
        part()
        spent[part] += time.perf_counter() - began
print(json.dumps({part.__name__: seconds / sum(spent.values()) for part, seconds in spent.items()}))
"""


def core_share(pids):
    first = cpu_seconds(pids)
    time.sleep(MEASURED_SECONDS)
    return (cpu_seconds(pids) - first) / MEASURED_SECONDS


def beside_py_spy():
    """At its default rate, and without pausing the job. Ours is all of tacho's processes."""
    met = []
    for name, nap in (("asleep", 9999), ("waking 20 times a second", 0.05)):
        with store() as tacho:
            top, ours = record(tacho, python(DEEP.format(nap=nap)))
            time.sleep(SETTLING_SECONDS)
            flags = "--nonblocking", "--subprocesses", "--idle", "--format=raw", f"--pid={top}"
            command = [PY_SPY, "record", *flags, "--output", tacho.folder / "py-spy"]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as peer:
                time.sleep(3)
                first = cpu_seconds([peer.pid])
                our_share = core_share(ours)
                its_share = (cpu_seconds([peer.pid]) - first) / MEASURED_SECONDS
                peer.kill()
        detail = f"{our_share:.2%} and {its_share:.1%} of a core"
        met.append(report(f"CPU over py-spy's, 33 processes {name}", our_share / its_share, 1 / 20, detail))
    return all(met)


def ranks():
    with store() as tacho:
        launcher = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--master-addr=127.0.0.1",
            "--nproc-per-node=4",
        ]
        _, ours = record(tacho, ["--", *LOOPBACK_ONLY, *launcher, WORKLOADS / "four_ranks.py"])
        time.sleep(SETTLING_SECONDS)

        first = file_sizes(tacho)
        percent = 100 * core_share(ours)
        per_day, pss = bytes_a_day(first, file_sizes(tacho), MEASURED_SECONDS), memory(ours, b"Pss:")
    setting = "4 ranks with 2 workers each"
    return all(
        [
            report("% of a core", percent, 0.5, setting),
            report("PSS of all our processes, MiB", pss / MIB, 30, setting),
            report("MB stored a node-day, at most", per_day / 1e6, 50, setting),
        ]
    )


def shares():
    """Its steps take 100 ms, which is the sampler's own mean interval."""
    with store() as tacho:
        truth = json.loads(tacho.run(python(KNOWN_SHARES), timeout=300).stdout)
        stacks = json.loads(tacho("profile", "--time", "--json").stdout)["stacks"]
    found = {
        name: sum(it["share"] for it in stacks if any(frame["function"] == name for frame in it["stack"]))
        for name in truth
    }
    detail = ", ".join(f"{name} {found[name]:.1%} for {share:.1%}" for name, share in truth.items())
    return report(
        "worst error of a share, in points", 100 * max(abs(found[it] - truth[it]) for it in truth), 3, detail
    )


def large_run():
    """Ten minutes in which one rank is slow."""
    fast, slow = ([(0.1, COMPUTING), (0.2, it)] for it in (ALL_REDUCE, LOADING))
    with store() as tacho:
        for node in range(NODES):
            group = {
                "first_rank": RANKS_EACH * node,
                "world_size": NODES * RANKS_EACH,
                "node": f"node-{node}",
            }
            job = TimedJob(tacho.home / "runs/generated", 10 * MINUTE, ranks=RANKS_EACH, **group)
            job.play(
                10 * MINUTE, dict.fromkeys(range(RANKS_EACH), fast) | ({3: slow} if node == 77 else {}), 0.3
            )
            job.end()
        [found] = tacho.why()["findings"]
        assert (found["kind"], found["origin"]["rank"]) == ("straggler", 77 * RANKS_EACH + 3), found
        cpu, peak = least(lambda: command_cost(tacho, "why"))
    return report("CPU seconds of `why` on 1,024 ranks", cpu, 10, f"{peak / MIB:.0f} MiB")


if __name__ == "__main__":
    measurements = {measure.__name__: measure for measure in (beside_py_spy, ranks, shares, large_run)}
    results = [measurements[name]() for name in sys.argv[1:] or measurements]
    sys.exit(not all(results))
