"""The job that `tacho demo` runs: a dataset whose cache never lets go of anything."""

import time


def decode(index: int) -> bytes:
    return bytes([index % 256]) * 1_000_000


class Dataset:
    def __init__(self) -> None:
        self.cache: dict[int, bytes] = {}

    def __getitem__(self, index: int) -> bytes:
        if index not in self.cache:
            self.cache[index] = decode(index)
        return self.cache[index]


def main() -> None:
    dataset = Dataset()
    for step in range(320):
        loss = 1 / (1 + step) + dataset[step][0] / 10_000
        if step % 40 == 0:
            print(f"step {step:3}  loss {loss:.3f}", flush=True)
        time.sleep(0.025)


if __name__ == "__main__":
    main()
