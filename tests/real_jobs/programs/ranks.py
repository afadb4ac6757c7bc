"""DDP over gloo, for torchrun. Argument: long; or leak, raise or slow, which are rank 1's."""

import os
import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
fault = "".join(sys.argv[1:]) if rank == 1 else ""
sys.stdout.write(f"pid rank{rank} {os.getpid()}\n")
sys.stdout.flush()
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
history = []
for step in range({"": 40, "slow": 200}.get("".join(sys.argv[1:]), 1500)):
    batch = torch.randn(32, 64)
    loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if fault == "leak":
        history.append(batch.repeat(100, 1))  # leaks
    if fault == "slow":
        time.sleep(0.06)  # crawls
    if fault == "raise" and step == 20:
        raise ValueError("a label is out of range")  # raises
    time.sleep(0.02)
if rank == 0:
    print("result", loss.item())
dist.destroy_process_group()
