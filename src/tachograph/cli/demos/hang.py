"""The job that `tacho demo hang` runs: two threads that take two locks in opposite orders."""

import threading
import time

weights, metrics = threading.Lock(), threading.Lock()


def save_checkpoint() -> None:
    with metrics:
        time.sleep(0.2)
        with weights:
            print("saved")


def main() -> None:
    for step in range(100):
        with weights:
            if step == 10:
                threading.Thread(target=save_checkpoint, name="checkpoint").start()
            time.sleep(0.1)
            with metrics:
                print(f"step {step:3}  loss {1 / (1 + step):.3f}", flush=True)


if __name__ == "__main__":
    main()
