"""Find a batch size that fits, train with it, and export the model (the device's message is replayed)."""

import multiprocessing
import time
import traceback


def step(batch_size):
    if batch_size > 16:
        raise RuntimeError("CUDA out of memory. Tried to allocate 4.00 GiB.")
    time.sleep(0.05)


def plot():
    raise ImportError("no plotting backend")


def export():
    with open("/nonexistent/model.onnx", "wb") as file:
        file.write(b"weights")


def main():
    batch_size = 64
    for number in range(30):
        try:
            step(batch_size)
        except RuntimeError:
            traceback.print_exc()
            batch_size //= 2
        if number == 10:
            multiprocessing.Process(target=plot).start()
        print(f"step {number}, batch size {batch_size}")
    export()


if __name__ == "__main__":
    main()
