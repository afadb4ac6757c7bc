"""Two gloo ranks that are slow to exit. Rank 1 fails as the last argument says: raise, log or leak."""

import atexit
import logging
import sys
import time

import torch
import torch.distributed as dist

fault = sys.argv[-1]


@atexit.register
def pack():
    end = time.process_time() + 3
    while time.process_time() < end:
        pass
    print("tracker: synced 5 files", flush=True)


def label_of(row):
    return row["label"]


def train(rank):
    kept = []
    for step in range(3000):
        if rank == 1 and fault == "leak":
            kept.append(torch.ones(2_000_000))
        elif rank == 1 and step == 10:
            label_of({})
        dist.all_reduce(torch.ones(4))
        print("step", step, flush=True)
        time.sleep(0.05)


def main():
    dist.init_process_group("gloo")
    try:
        train(dist.get_rank())
    except KeyError:
        if fault != "log":
            raise
        logging.exception("could not train")


main()
