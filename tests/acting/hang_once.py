"""Two ranks, of which one stops answering in the first attempt."""

import os
import threading
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def train(rank, meeting):
    dist.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=2)
    for step in range(30):
        if (rank, step, os.environ.get("TACHO_ATTEMPT", "1")) == (1, 20, "1"):
            threading.Event().wait()
        time.sleep(0.05)
        dist.all_reduce(torch.ones(8))
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.start_processes(train, (os.path.abspath(f"meeting-{os.getpid()}"),), nprocs=2, start_method="fork")
