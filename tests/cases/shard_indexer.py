"""Index shards in a worker, and wait for a mirror to catch up on the way out."""

import atexit
import multiprocessing
import sys
import time


def index():
    postings = []
    for shard in range(1000):
        postings.append(bytearray(b"x") * 5_000_000)
        print("indexed shard", shard, flush=True)
        time.sleep(0.08)


if __name__ == "__main__":
    worker = multiprocessing.Process(target=index)
    worker.start()
    atexit.register(time.sleep, 8)
    worker.join()
    sys.exit(1 if worker.exitcode else 0)
