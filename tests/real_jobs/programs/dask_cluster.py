"""A local Dask cluster of two workers. Arguments: leak or leak_once; then each worker's own memory limit."""

import os
import sys
import time
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client

kept = []


def summarize(once):
    if once and os.path.exists("tried"):
        return
    Path("tried").touch()
    print("pid worker", os.getpid(), flush=True)
    for _ in range(500):
        kept.append(np.ones(300_000))  # leaks
        time.sleep(0.03)


if __name__ == "__main__":
    fault, limit = [*sys.argv[1:], None, None][:2]
    with Client(n_workers=2, threads_per_worker=1, memory_limit=limit, dashboard_address=None) as client:
        table = da.random.default_rng(0).random((4000, 2000), chunks=1000)
        print("result", (table - table.mean(axis=0)).std().compute())
        if fault:
            client.submit(summarize, fault == "leak_once").result()
