"""Prepare a preference dataset once, then train on it."""

import time
import zlib
from datetime import timedelta

import torch
import torch.distributed as dist


def tokenize(text):
    time.sleep(0.002)
    return [zlib.crc32(word.encode()) % 32_000 for word in text.split()]


def prepare(count):
    lengths = []
    for n in range(count):
        lengths.append(len(tokenize(f"sample {n} " * 300)))
        if n % 500 == 0:
            print(f"prepared {n}/{count}", flush=True)
    return lengths


def main():
    dist.init_process_group("gloo")
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=10))
    if dist.get_rank() == 0:
        prepare(12_000)
    dist.barrier(group)
    for _ in range(20):
        dist.all_reduce(torch.randn(1000), group=group)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
