"""What taking a GPU share adds to a job's start. Run it as `python -m benchmarks.share_cost`.

The machine has 8 fake GPUs and 64 real runs that hold shares. It exits with 1 if the target is missed.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tachograph.common.units import GIB
from tests.helpers.command import Tacho
from tests.rigs import nvml

GPUS, SHARES, ROUNDS = 8, 64, 21
TARGET = 0.25
HOLDER = ["--no-record", "--gpu-memory", "8Gi", "--gpu-compute", "12", "--", "sh", "-c", "echo $$; read line"]


def delay(tacho, *flags):
    """From the command to the job's first act."""
    began = time.time()
    return float(tacho.run(["date", "+%s.%N"], *flags, check=True).stdout) - began


def main():
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        folder = Path(name)
        tacho, driver = Tacho(folder, cleanup), nvml.Driver(nvml.build(folder), folder / "nvml")
        tacho.env |= driver.env
        tacho.env.pop("PYTHONDONTWRITEBYTECODE", None)
        tacho.env.pop("CUDA_VISIBLE_DEVICES", None)
        driver.set(count=GPUS, used_mib=SHARES // GPUS * 1024)
        for number in range(SHARES):
            gpu = number % GPUS
            holder = tacho.start("run", "--env", f"CUDA_VISIBLE_DEVICES={gpu}", *HOLDER)
            cleanup.callback(holder.communicate, "\n")
            driver.set(gpu, process=(int(holder.stdout.readline()), GIB))
        assert sum(len(gpu["shares"]) for gpu in json.loads(tacho("gpus", "--json").stdout)) == SHARES
        pairs = [(delay(tacho), delay(tacho, "--gpu-memory", "4Gi")) for _ in range(ROUNDS)]
    plain = statistics.median(without for without, _ in pairs)
    added = statistics.median(with_share - without for without, with_share in pairs)
    print(f"a share adds {added * 1000:.0f} ms to a start of {plain * 1000:.0f} ms: {added / plain:.2f}")
    fastest_plain, fastest_with_share = map(min, zip(*pairs))
    print(f"comparing the fastest of each: {fastest_with_share / fastest_plain - 1:.2f}")
    print(f"the target is under {TARGET}, at the median; the load average was {os.getloadavg()[0]:.1f}")
    return added / plain < TARGET


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
