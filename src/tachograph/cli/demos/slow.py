"""The job that `tacho demo slow` runs: each step sends its tracker all the losses so far."""

import time

STEPS = 110


def upload(losses: list[float]) -> None:
    time.sleep(0.003 * len(losses))  # stands for the network


def main() -> None:
    losses = []
    for step in range(STEPS):
        time.sleep(0.02)  # stands for the model
        losses.append(1 / (1 + step))
        upload(losses)
        print(f"\rstep {step:3}  loss {losses[-1]:.3f}", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
