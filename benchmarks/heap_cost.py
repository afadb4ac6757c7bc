"""What the heap sampler costs a job, beside memray, and what reading it costs the recorder.

Usage: python -m benchmarks.heap_cost [cpu] [memory] [start] [poll] [instructions] [--workload NAME]...

It exits with 1 if a target is missed. Counting instructions needs valgrind, and keeps two cores busy.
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
from tachograph.heap import preload
from tachograph.heap.watcher import HeapWatcher

WORKLOADS = Path(__file__).parent / "workloads"
# Fewer than the workloads' own defaults, since valgrind is slow. The slowest starts first.
COUNTED_ROUNDS = {"train_transformer": 100, "small_arrays": 20, "parse_json": 10}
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
            for name in options.workload
            for tool, seed in runs
        }
        for name in options.workload:
            plain = {seed: counts[name, "none", seed].result()[0] for seed in seeds}
            print(f"{name}: memray adds {counts[name, 'memray', 1].result()[0] / plain[1] - 1:.0%}")
            for seed in seeds:
                total, own = counts[name, "sampler", seed].result()
                percent = 100 * (total / plain[seed] - 1)
                detail = f"{own / plain[seed]:.2%} in its own code, of {plain[seed]:,}"
                yield report(f"% more instructions, {name}, seed {seed}", percent, MAX_PERCENT, detail)


def cpu_seconds(tool, *arguments):
    with under(tool, *arguments) as (command, env):
        _, status, usage = os.wait4(os.posix_spawn(command[0], command, env), 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime


def least_cpu(tools, repeats, *arguments):
    runs = [[cpu_seconds(tool, *arguments) for tool in tools] for _ in range(repeats)]
    return [min(column) for column in zip(*runs)]


def cpu(options):
    for name in options.workload:
        plain, sampler, memray = least_cpu(TOOLS, options.repeats, WORKLOADS / f"{name}.py")
        print(f"{name}: {plain:.2f} s of CPU; sampler {sampler / plain:.2f}x, memray {memray / plain:.2f}x")


def memory(options):
    """Resident memory as the workload ends."""
    for name in options.workload:
        sizes = []
        with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
            script.write(
                (WORKLOADS / f"{name}.py").read_text() + "print(open('/proc/self/smaps_rollup').read())"
            )
            script.flush()
            for tool in TOOLS:
                with under(tool, script.name, 5) as (command, env):
                    rollup = subprocess.check_output(command, env=env, text=True)
                sizes.append(int(re.search(r"Rss: +(\d+)", rollup)[1]) / 1024)
        plain, sampler, memray = sizes
        detail = f"memray adds {memray - plain:.1f} to {plain:.1f}"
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
    plain, sampler = least_cpu(TOOLS[:2], 50, "-S", "-c", "bytes(1 << 21)")
    print(f"starting Python: {(sampler - plain) * 1e3:+.1f} ms of CPU")
    for label, work in ("exits at once", "0"), ("allocates", "bytes(1 << 21)"):
        forks = f"import os\nfor _ in range(1000): os.wait() if os.fork() else ({work}, os._exit(0))"
        plain, sampler = least_cpu(TOOLS[:2], 3, "-S", "-c", forks)
        print(f"a forked child that {label}: {sampler - plain:+.2f} ms of CPU")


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
    parts = {part.__name__: part for part in (cpu, memory, start, poll, instructions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--workload", action="append", choices=COUNTED_ROUNDS)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.workload = options.workload or list(COUNTED_ROUNDS)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    # A part that has targets yields whether each is met.
    met = [result for name in options.parts for result in parts[name](options) or ()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
