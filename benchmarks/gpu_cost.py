"""What counting GPU memory costs a transformer's step, beside PyTorch's `_record_memory_history`.

Usage: python -m benchmarks.gpu_cost [--real-gpu]

On the simulated GPU, where kernels are free, it counts instructions with valgrind, in about three minutes.
On a real one it times the steps. It exits with 1 if the target is missed.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tachograph.heap import preload
from tests.rigs import cuda, nvml

WORKLOAD = Path(__file__).parent / "workloads/gpu_transformer.py"
TOOLS = ("none", "sampler", "history", "host")  # the last is the sampler with its GPU hooks passed over
COUNTED_STEPS, TIMED_STEPS, TIMED_ROUNDS = 40, 300, 3
MAX_PERCENT, MAX_TIMED_PERCENT = 1, 5  # timing cannot resolve less
# The workload calls this before its steps and after them, so nothing else is counted, or slowed as much.
SWITCH = """
#include <valgrind/callgrind.h>
int getloadavg(double *loads, int count) {
    static int calls;
    if (calls++) CALLGRIND_STOP_INSTRUMENTATION;
    else CALLGRIND_START_INSTRUMENTATION;
    return count;
}
"""


def run(tool, command, steps, env):
    folder = None
    if tool in ("sampler", "host"):
        env, folder = preload.prepare(env)
    if tool == "host":
        [c10] = cuda.interpreter().parents[1].glob("lib/*/site-packages/torch/lib/libc10.so")
        env["LD_PRELOAD"] = f"{c10}:{env['LD_PRELOAD']}"
    try:
        return subprocess.check_output([*command, WORKLOAD, str(steps), tool], env=env)
    finally:
        if folder:
            preload.remove(folder)


def instructions_a_step(tool, folder, env):
    counts = folder / f"{tool}.callgrind"
    options = ["--tool=callgrind", "--quiet", "--instr-atstart=no", f"--callgrind-out-file={counts}"]
    run(tool, ["valgrind", *options, cuda.interpreter()], COUNTED_STEPS, env)
    return int(re.search(r"totals: (\d+)", counts.read_text(errors="replace"))[1]) / COUNTED_STEPS


def counted():
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
        folder = Path(name)
        cuda.build(folder)
        switch = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "switch.so"]
        subprocess.run(switch, input=SWITCH, text=True, check=True)
        driver = nvml.Driver(nvml.build(folder), folder / "state")
        fixed = {"PYTHONHASHSEED": "1", "TACHO_HEAP_SEED": "1", "OMP_NUM_THREADS": "1"}
        env = {**os.environ, **driver.env, **fixed, "LD_PRELOAD": f"{folder}/libcuda.so.1 {folder}/switch.so"}
        return dict(zip(TOOLS, pool.map(lambda tool: instructions_a_step(tool, folder, env), TOOLS)))


def timed():
    rounds = [
        {tool: float(run(tool, [sys.executable], TIMED_STEPS, dict(os.environ))) for tool in TOOLS[:3]}
        for _ in range(TIMED_ROUNDS)
    ]
    return {tool: statistics.median(it[tool] for it in rounds) for tool in TOOLS[:3]}


def main():
    is_real = "--real-gpu" in sys.argv
    costs, unit, target = (
        (timed(), "seconds", MAX_TIMED_PERCENT) if is_real else (counted(), "instructions", MAX_PERCENT)
    )
    added = {tool: 100 * (cost / costs["none"] - 1) for tool, cost in costs.items()}
    ours = added["sampler"] - added.get("host", 0)
    print(f"A step takes {costs['none']:,.6g} {unit}. _record_memory_history adds {added['history']:.0f}%.")
    print(f"The sampler adds {added['sampler']:.2f}%, of which the GPU is {ours:.2f}% (at most {target}%).")
    return ours > target


if __name__ == "__main__":
    sys.exit(main())
