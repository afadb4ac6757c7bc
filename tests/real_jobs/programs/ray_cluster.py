"""Ray tasks that feed an actor. Argument: leak (in the actor), big_task, big_once, or raise."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import ray

fault = "".join(sys.argv[1:])


@ray.remote(max_retries=3 if fault == "big_once" else 0)
def rollout(seed):
    if fault == "big_task" or (fault == "big_once" and not os.path.exists("tried")):
        Path("tried").write_text(str(os.getpid()))
        pieces = [time.sleep(0.05) or np.ones(2_000_000) for _ in range(200)]  # hoards
        return len(pieces)
    if fault == "raise":
        raise ValueError("no such environment")  # raises
    return np.random.default_rng(seed).random(100).sum()


@ray.remote(num_cpus=0)
class ReplayBuffer:
    def __init__(self):
        self.episodes, self.total = [], 0

    def pid(self):
        return os.getpid()

    def add(self, reward):
        if fault == "leak":
            self.episodes.append(np.full(500_000, reward))  # leaks
        self.total += reward
        return self.total


ray.init(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1")
buffer = ReplayBuffer.remote()
print("pid actor", ray.get(buffer.pid.remote()), flush=True)
for seed in range(600 if fault == "leak" else 40):
    total = ray.get(buffer.add.remote(ray.get(rollout.remote(seed))))
    time.sleep(0.03)
print("result", total)
