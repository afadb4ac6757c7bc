"""DDP with two DataLoader workers for each rank, until it is ended. A sleep stands for the GPU."""

import time

import torch


class Noise(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            yield torch.randn(64)


torch.distributed.init_process_group("gloo")
layers = [layer for _ in range(4) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.AdamW(model.parameters())
for step, batch in enumerate(torch.utils.data.DataLoader(Noise(), batch_size=32, num_workers=2)):
    loss = (model(batch) - batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    time.sleep(0.05)
    if step % 20 == 0 and torch.distributed.get_rank() == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
