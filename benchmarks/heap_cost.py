"""What the heap sampler costs a job, beside memray, and what reading it costs the recorder.

Usage: python -m benchmarks.heap_cost [PART]... [--workload NAME]... [--pairs N]

The parts are cpu, calls, workers, memory, start, poll, memray and instructions. The first three take about
eight minutes together. It exits with 1 if a target is missed. Counting instructions needs valgrind, and keeps
two cores busy. Counting system calls needs strace.
"""

import argparse
import contextlib
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.recorder_cost import report
from tachograph.heap import places, preload
from tachograph.heap.watcher import HeapWatcher

WORKLOADS = Path(__file__).parent / "workloads"
# Fewer than the workloads' own defaults, since valgrind is slow. The slowest starts first.
COUNTED_ROUNDS = {"train_transformer": 100, "small_arrays": 20, "parse_json": 10}
MAX_CPU_RATIOS = {
    **dict.fromkeys([*COUNTED_ROUNDS, "add_arrays"], 1.02),
    "empty_arrays": 1.2,
    "deep_stack": 1.2,
    "bare_forks": 1.5,
}
MAX_WORKER_GROWTH = 1.5  # of one worker's cost, from 100 workers to 1,000
COUNTS_AT_ONCE = 2
MAX_PERCENT, MAX_MIB = 1, 4
TOOLS = ("none", "sampler", "memray")
QUIET_ENV = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
IDLE_FAMILY = """
import os, time
for _ in range(5):
    os.fork()
kept = [bytearray(1 << 21) for _ in range(5)]
time.sleep(3600)
"""
WORKERS = """
import os, sys
(started, tell), (release, hold) = os.pipe(), os.pipe()
for _ in range(int(sys.argv[1])):
    if not os.fork():
        os.close(hold)
        kept = bytes(1 << 21)
        os.write(tell, b".")
        os._exit(len(os.read(release, 1)))
    os.read(started, 1)
os.close(hold)
for _ in range(int(sys.argv[1])):
    os.wait()
"""


@contextlib.contextmanager
def under(tool, *arguments):
    """The command and environment that run Python with `arguments` under the tool."""
    with contextlib.ExitStack() as stack:
        env, prefix = QUIET_ENV, []
        if tool == "sampler":
            env, folder = preload.prepare(env)
            stack.callback(preload.remove, folder)
        elif tool == "memray":
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            prefix = ["-m", "memray", "run", "--quiet", "--output", f"{scratch}/capture"]
        yield [sys.executable, *prefix, *map(str, arguments)], env


def real_work(options):
    return [name for name in options.workload if name in COUNTED_ROUNDS]


def count_instructions(tool, name, seed):
    """The whole process's, and those in the sampler's own code."""
    with (
        under(tool, WORKLOADS / f"{name}.py", COUNTED_ROUNDS[name]) as (command, env),
        tempfile.NamedTemporaryFile("r", errors="replace") as profile,
    ):
        options = ["--tool=callgrind", "--compress-strings=no", "--skip-plt=no", "--quiet"]
        seeds = {"PYTHONHASHSEED": str(seed), "TACHO_HEAP_SEED": str(seed)}
        command = ["valgrind", *options, f"--callgrind-out-file={profile.name}", *command]
        subprocess.run(command, env={**env, **seeds}, check=True)
        total = own = 0
        in_sampler = after_call = False
        for line in profile:
            if line.startswith("ob="):
                in_sampler = "libtacho-heap" in line
            elif line[0] in "0123456789+-*" and not after_call:
                cost = sum(map(int, line.split()[1:2]))
                total += cost
                if in_sampler:
                    own += cost
            after_call = line.startswith("calls=")
        return total, own


def instructions(options):
    """The hash seed shifts the heap's layout, and with it the work that glibc's malloc does."""
    seeds = range(1, options.seeds + 1)
    runs = [("memray", 1), *((tool, seed) for seed in seeds for tool in TOOLS[:2])]
    with ThreadPoolExecutor(COUNTS_AT_ONCE) as pool:
        counts = {
            (name, tool, seed): pool.submit(count_instructions, tool, name, seed)
            for name in real_work(options)
            for tool, seed in runs
        }
        for name in real_work(options):
            plain = {seed: counts[name, "none", seed].result()[0] for seed in seeds}
            print(f"{name}: memray adds {counts[name, 'memray', 1].result()[0] / plain[1] - 1:.0%}")
            for seed in seeds:
                total, own = counts[name, "sampler", seed].result()
                percent = 100 * (total / plain[seed] - 1)
                detail = f"{own / plain[seed]:.2%} in its own code, of {plain[seed]:,}"
                yield report(f"% more instructions, {name}, seed {seed}", percent, MAX_PERCENT, detail)


@contextlib.contextmanager
def on_one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def cpu_seconds(tools, *arguments):
    """Of a run under each tool, with the kernel's share and children's.

    They run at once on one core, whose speed in a virtual machine can change by a fifth between two runs.
    """
    with contextlib.ExitStack() as stack, on_one_core():
        runs = [stack.enter_context(under(tool, *arguments)) for tool in tools]
        pids = [os.posix_spawn(command[0], command, env) for command, env in runs]
        endings = [os.wait4(pid, 0) for pid in pids]
    if any(status for _, status, _ in endings):
        sys.exit(f"python {' '.join(map(str, arguments))} failed")
    return [usage.ru_utime + usage.ru_stime for _, _, usage in endings]


def paired_cpu(tool, pairs, *arguments):
    """CPU seconds without the tool and with it. Each starts first in turn."""
    orders = (-1 if turn % 2 else 1 for turn in range(pairs))
    return [cpu_seconds(("none", tool)[::order], *arguments)[::order] for order in orders]


def added_cpu(pairs, *arguments):
    return statistics.median(ours - plain for plain, ours in paired_cpu("sampler", pairs, *arguments))


def cpu_ratio(tool, pairs, name):
    times = paired_cpu(tool, pairs, WORKLOADS / f"{name}.py")
    low, median, high = statistics.quantiles(ours / plain for plain, ours in times)
    plain = statistics.median(plain for plain, _ in times)
    return median, f"quartiles {low:.3f} and {high:.3f}, of {plain:.2f} s"


def cpu(options):
    noise = cpu_ratio("none", options.pairs, options.workload[0])
    print("{} beside itself takes {:.3f} times the CPU ({})".format(options.workload[0], *noise))
    for name in options.workload:
        ratio, detail = cpu_ratio("sampler", options.pairs, name)
        yield report(f"times the CPU, {name}", ratio, MAX_CPU_RATIOS[name], detail)


def memray(options):
    for name in real_work(options):
        print("{}: memray takes {:.2f} times the CPU ({})".format(name, *cpu_ratio("memray", 3, name)))


def count_calls(tool, name):
    with under(tool, WORKLOADS / f"{name}.py") as (command, env), tempfile.NamedTemporaryFile("r") as summary:
        options = ["--follow-forks", "--summary-only", "--summary-columns=calls", f"--output={summary.name}"]
        subprocess.run(["strace", *options, *command], env=env, check=True)
        return int(summary.read().split()[-2])


def calls(options):
    for name in options.workload:
        plain, ours = (count_calls(tool, name) for tool in TOOLS[:2])
        print(f"{name}: {ours - plain:+,} system calls, to {plain:,}")


def workers(_):
    """Forked workers that are all alive at once, each with a heap file."""
    costs = {count: added_cpu(5, "-S", "-c", WORKERS, count) / count for count in (100, 1000)}
    detail = f"{costs[100] * 1e3:.2f} ms and {costs[1000] * 1e3:.2f} ms"
    yield report("CPU a worker, among 1,000 and 100", costs[1000] / costs[100], MAX_WORKER_GROWTH, detail)


def memory(options):
    """Resident memory as the workload ends."""
    for name in real_work(options):
        sizes = []
        with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
            script.write(
                (WORKLOADS / f"{name}.py").read_text() + "print(open('/proc/self/smaps_rollup').read())"
            )
            script.flush()
            for tool in TOOLS:
                with under(tool, script.name, 5) as (command, env):
                    rollup = subprocess.check_output(command, env=env, text=True)
                    if tool == "sampler":
                        file_bytes = places.footprint(env[preload.FOLDER_VARIABLE])
                sizes.append(int(re.search(r"Rss: +(\d+)", rollup)[1]) / 1024)
        plain, sampler, memray = sizes
        detail = f"a file of {file_bytes >> 10} KiB; memray adds {memray - plain:.1f} to {plain:.1f}"
        yield report(f"MiB more resident, {name}", sampler - plain, MAX_MIB, detail)


def start(_):
    timed = """if True:
        import os, time, tachograph.system.procfs
        start = time.process_time()
        from tachograph.heap import preload
        _, folder = preload.prepare(dict(os.environ))
        print(time.process_time() - start)
        preload.remove(folder)
    """
    with tempfile.TemporaryDirectory() as bytecode:
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        times = [float(subprocess.check_output([sys.executable, "-c", timed], env=env)) for _ in range(20)]
    print(f"importing preload and calling prepare: {statistics.median(times) * 1e3:.1f} ms of CPU")
    print(f"starting Python: {added_cpu(51, '-S', '-c', 'bytes(1 << 21)') * 1e3:+.1f} ms of CPU")
    for label, work in ("exits at once", "0"), ("allocates", "bytes(1 << 21)"):
        forks = f"import os\nfor _ in range(1000): os.wait() if os.fork() else ({work}, os._exit(0))"
        print(f"a forked child that {label}: {added_cpu(5, '-S', '-c', forks):+.2f} ms of CPU")


def poll(_):
    jobs = {
        "a training process": [WORKLOADS / "train_transformer.py", 10**9],
        "an idle process with torch loaded": ["-c", "import time, torch; time.sleep(3600)"],
        "32 idle processes": ["-c", IDLE_FAMILY],
    }
    for label, arguments in jobs.items():
        with (
            under("sampler", *arguments) as (command, env),
            subprocess.Popen(command, env=env, start_new_session=True) as job,
        ):
            try:
                watcher, times = HeapWatcher(env[preload.FOLDER_VARIABLE]), []
                for _ in range(30):
                    time.sleep(1)
                    before = time.thread_time()
                    sites = sum(len(heap.sites) for heap in watcher.poll())
                    times.append(time.thread_time() - before)
            finally:
                os.killpg(job.pid, signal.SIGKILL)
        print(f"a poll of {label} ({sites} sites): {statistics.median(times[15:]) * 1e3:.2f} ms of CPU")


def main():
    parts = {part.__name__: part for part in (cpu, calls, workers, memory, start, poll, memray, instructions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--workload", action="append", choices=MAX_CPU_RATIOS)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=11)
    options = parser.parse_args()
    options.workload = options.workload or list(MAX_CPU_RATIOS)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    # A part that has targets yields whether each is met.
    met = [result for name in options.parts for result in parts[name](options) or ()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
