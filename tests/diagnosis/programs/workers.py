"""Has `label_of` raise a KeyError in a worker of the kind that the argument names."""

import asyncio
import atexit
import concurrent.futures
import multiprocessing
import queue
import subprocess
import sys
import threading
import time


def label_of(row):
    return row["label"]


def work(index):
    return label_of({})


def parse(index):
    try:
        return work(index)
    except KeyError as error:
        raise ValueError("a bad row") from error


class Rows:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return work(index)


def plain():
    for step in range(3):
        print("step", step)
    atexit.register(time.sleep, 0.5)
    work(0)


def pool():
    multiprocessing.Pool(2).map(work, range(4))


def executor():
    list(concurrent.futures.ProcessPoolExecutor(2).map(parse, range(4)))


def process():
    worker = multiprocessing.Process(target=work, args=(0,))
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def thread():
    producer = threading.Thread(target=work, args=(0,))
    producer.start()
    producer.join()
    queue.Queue().get(timeout=0.5)


def child():
    subprocess.run([sys.executable, __file__, "plain"], check=True)


def task_group():
    async def task():
        work(0)

    async def main():
        async with asyncio.TaskGroup() as group:
            group.create_task(task())

    asyncio.run(main())


def loader(rank=1):
    import torch

    if rank == 1:
        list(torch.utils.data.DataLoader(Rows(), num_workers=1, multiprocessing_context="fork"))
    time.sleep(200)


def spawned_loader():
    import torch

    torch.multiprocessing.spawn(loader, nprocs=2)


def ray_actor():
    import ray

    @ray.remote
    class Scorer:
        def __init__(self):
            work(0)

        def score(self):
            return 1

    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1")
    ray.get(Scorer.remote().score.remote())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
