"""Start two ranks with torch.multiprocessing (the device's message is replayed)."""

import time

import torch


def forward():
    raise torch.OutOfMemoryError(
        "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has a total capacity of 39.39 GiB"
    )


def train(rank):
    for step in range(100):
        time.sleep(0.1)
        if rank == 1 and step == 20:
            forward()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, nprocs=2)
