"""Run each trial in a process of its own, and fail unless one of them is good enough."""

import multiprocessing
import sys
import time


def trial(layers):
    weights = []
    for _ in range(layers):
        weights.append(bytearray(b"x") * 10_000_000)
        time.sleep(0.05)
    for epoch in range(10):
        time.sleep(0.2)
        print(f"{layers} layers, epoch {epoch}, accuracy {0.05 * epoch:.2f}", flush=True)


if __name__ == "__main__":
    for layers in (2, 100, 3, 4, 5):
        worker = multiprocessing.Process(target=trial, args=(layers,))
        worker.start()
        worker.join()
    sys.exit("no trial reached an accuracy of 0.9")
