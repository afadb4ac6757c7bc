"""What recording costs, beside a psutil loop, W&B and MLflow: `python -m benchmarks.recorder_cost`.

Names on the command line choose among the measurements. It exits with 1 if a target is missed.
"""

import math
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tachograph.common.units import DAY, MIB
from tachograph.record import layout, stack_writer
from tachograph.recorder.sampler.probes import collectives
from tachograph.system import procfs
from tests.helpers.command import TACHO, Tacho, python
from tests.rigs import nvml

SETTLING_SECONDS, MEASURED_SECONDS = 35, 90
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "-"]

# A run's first minutes are stored more finely than its budgets allow for a day.
DAILY_BUDGETS = {
    name: rate * DAY + burst
    for name, (rate, burst) in {
        layout.STACK_LEVELS[0]: stack_writer._SLICE_BUDGET,
        layout.STACK_NAMES: stack_writer._NAMES_BUDGET,
        layout.COLLECTIVES: (collectives._BYTES_PER_SECOND, collectives._BURST_BYTES),
    }.items()
}

FORKS = """
import os, random, time
held = bytearray(b"x") * ({mib} << 20)
for _ in range({workers}):
    if not os.fork():
        while True: {work}
time.sleep(9999)
"""
IDLE = python(FORKS.format(mib=1, workers=32, work="time.sleep(9999)"))
# Every worker's CPU time and memory change between any two samples.
RESTLESS = python(
    FORKS.format(mib=1, workers=32, work="kept = b'x' * random.randrange(1 << 23); time.sleep(0.1)")
)
BUSY = python(
    FORKS.format(
        mib=4096, workers=4, work="held[random.randrange(1 << 26)] = len(b'x' * random.randrange(1 << 22))"
    )
)


def cpu_seconds(pids):
    """From the scheduler's own nanoseconds, since ticks are too coarse."""
    files = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in files) / 1e9


def memory(pids, label):
    return sum(procfs.field(procfs.read(f"/proc/{pid}/smaps_rollup"), label, 1024) for pid in pids)


def file_sizes(tacho):
    """Without the last minutes' stacks and the output, which are capped."""
    files, capped = (
        tacho.home.glob("runs/*/recorders/*/*"),
        (layout.STACK_SAMPLES_PREFIX, layout.OUTPUT_PREFIX),
    )
    return {it.name: it.stat().st_size for it in files if not it.name.startswith(capped)}


def bytes_a_day(first, last, seconds):
    rates = {name: (size - first.get(name, 0)) / seconds for name, size in last.items()}
    return sum(min(rate * DAY, DAILY_BUDGETS.get(name, math.inf)) for name, rate in rates.items())


@contextmanager
def store():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        yield Tacho(Path(folder), cleanup)


def record(tacho, job):
    """Starts the job, and returns its pid and those of tacho's own processes."""
    tacho.start("run", *job)
    start = tacho.started()
    return start["pid"], [start["supervisor"], *start["helpers"]]


def report(name, figure, target, detail):
    print(
        f"{'met   ' if figure <= target else 'MISSED'} {name}: {figure:.3g} (at most {target:.3g}); {detail}",
        flush=True,
    )
    return figure <= target


def beside_psutil(job):
    """Our milliseconds of CPU a sample, and the loop's."""
    with store() as tacho:
        top, ours = record(tacho, job)
        time.sleep(SETTLING_SECONDS)
        lines = tacho.folder / "psutil.jsonl"
        with subprocess.Popen(
            [sys.executable, Path(__file__).with_name("psutil_loop.py"), str(top), lines]
        ) as peer:
            time.sleep(2)

            def counters():
                samples = len(list(tacho.recordings()[0].samples))
                return (
                    cpu_seconds(ours),
                    samples,
                    cpu_seconds([peer.pid]),
                    len(lines.read_text().splitlines()),
                )

            before = counters()
            time.sleep(MEASURED_SECONDS)
            our_cpu, our_samples, peer_cpu, peer_samples = (new - old for old, new in zip(before, counters()))
            peer.kill()
    return 1000 * our_cpu / our_samples, 1000 * peer_cpu / peer_samples


def idle_cpu():
    ours, peer = beside_psutil(IDLE)
    detail = f"{ours:.2f} and {peer:.2f} ms"
    return report("CPU a sample over psutil's, 33 idle processes", ours / peer, 1 / 3, detail)


def restless_cpu():
    """The worst case, and no steady state: nothing can be skipped, and PSS and heaps are read too."""
    ours, peer = beside_psutil(RESTLESS)
    print(f"       33 restless processes: {ours / peer:.3g}; {ours:.2f} and {peer:.2f} ms", flush=True)
    return True


def footprint():
    with store() as tacho:
        driver = nvml.Driver(nvml.build(tacho.folder), tacho.folder / "nvml-state")
        tacho.env |= driver.env
        driver.set(count=8, utilization=(0, 101), memory_utilization=(0, 101), used_mib=(1000, 70_000))
        driver.set(power=(100_000, 600_000), temperature=(40, 45), clock=(1200, 780), reasons=(0, 8))
        _, ours = record(tacho, RESTLESS)
        time.sleep(SETTLING_SECONDS)
        first_anon, first_size = memory(ours, b"Anonymous:"), file_sizes(tacho)
        time.sleep(3 * MEASURED_SECONDS)
        # PSS moves with whatever else maps the same libraries, so flatness is judged on our own pages.
        last_pss, last_anon = memory(ours, b"Pss:"), memory(ours, b"Anonymous:")
        per_day = bytes_a_day(first_size, file_sizes(tacho), 3 * MEASURED_SECONDS)
    setting = "33 restless processes and 8 fake GPUs with random values"
    return all(
        [
            report("PSS of all our processes, MiB", last_pss / MIB, 30, setting),
            report(
                "anonymous memory, end over start",
                last_anon / first_anon,
                1.02,
                f"{3 * MEASURED_SECONDS} s apart",
            ),
            report("MB stored a node-day", per_day / 1e6, 50, setting),
        ]
    )


def busy_job():
    with store() as tacho:
        _, ours = record(tacho, BUSY)
        first, seconds = cpu_seconds(ours), SETTLING_SECONDS + MEASURED_SECONDS
        time.sleep(seconds)
        percent = 100 * (cpu_seconds(ours) - first) / seconds
    return report("% of a core, on a busy 4 GiB job with 4 forks", percent, 1, f"its first {seconds} s")


def start():
    """The time to the job's first line, or to the line after a tracker's start, less Python's own."""
    now = "import time; print(time.time())"
    commands = {
        "plain": python(now),
        "tacho": [TACHO, "run", "--", *python(now)],
        "wandb": python(f"import wandb; wandb.init(mode='offline'); {now}"),
        "mlflow": python(f"import mlflow; mlflow.start_run(log_system_metrics=True); {now}"),
    }
    delays = {name: [] for name in commands}
    with store() as tacho:
        tacho.env |= dict.fromkeys(("MLFLOW_ALLOW_FILE_STORE", "MLFLOW_DISABLE_TELEMETRY"), "true")
        tacho.env["MLFLOW_TRACKING_URI"] = (tacho.folder / "mlruns").as_uri()
        for _ in range(9):
            for name, command in commands.items():
                began = time.time()
                done = subprocess.run(
                    [*LOOPBACK_ONLY, *command],
                    env=tacho.env,
                    cwd=tacho.folder,
                    capture_output=True,
                    check=True,
                )
                delays[name].append(float(done.stdout.split()[0]) - began)
    added = {
        name: statistics.median(each) - statistics.median(delays["plain"]) for name, each in delays.items()
    }
    ours = added["tacho"]
    print(f"       over MLflow's: {ours / added['mlflow']:.3g}; {added['mlflow']:.3f} s")
    detail = f"{ours:.3f} and {added['wandb']:.3f} s"
    return report("delay of the job's start over W&B's", ours / added["wandb"], 0.25, detail)


if __name__ == "__main__":
    measurements = {
        measure.__name__: measure for measure in (start, idle_cpu, restless_cpu, footprint, busy_job)
    }
    results = [measurements[name]() for name in sys.argv[1:] or measurements]
    sys.exit(not all(results))
