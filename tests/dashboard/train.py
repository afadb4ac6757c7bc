"""Train a small classifier, on a dataset whose cache never lets go. Takes the epochs and a pause per step."""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import tachograph


class Images(Dataset):
    def __init__(self):
        self.cache = []

    def __len__(self):
        return 120

    def __getitem__(self, index):
        self.cache.append(torch.rand(3, 224, 224))
        return self.cache[-1][:, ::8, ::8].flatten(), index % 10


def main(epochs, pause):
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(3 * 28 * 28, 64), nn.ReLU(), nn.Linear(64, 10))
    loader = DataLoader(Images(), batch_size=4, num_workers=2, persistent_workers=True)
    for epoch in range(1, epochs + 1):
        tachograph.mark(f"epoch {epoch}")
        for step, (images, labels) in enumerate(loader):
            model.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            with torch.no_grad():
                for weight in model.parameters():
                    weight -= 1e-5 * weight.grad
            if step % 10 == 0:
                print(f"epoch {epoch} step {step} loss {loss.item():.3f}", flush=True)
            time.sleep(pause)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
