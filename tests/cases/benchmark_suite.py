"""Score a model on a benchmark, split across ranks."""

import logging
import time

import torch
import torch.distributed as dist

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
QUESTIONS = [{"id": n, "answer": n % 4} if n != 41 else {"id": n} for n in range(60)]


def score(question):
    time.sleep(0.1)
    return float(torch.randn(4).argmax() == question["answer"])


def evaluate(rank, world):
    return torch.tensor(sum(score(question) for question in QUESTIONS[rank::world]))


def main():
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    logging.info("rank %d scoring", rank)
    try:
        correct = evaluate(rank, world)
    except Exception:
        logging.exception("task could not be evaluated")
        return
    logging.info("rank %d gathering results", rank)
    dist.all_reduce(correct)
    logging.info("accuracy %.3f", correct / len(QUESTIONS))


if __name__ == "__main__":
    main()
