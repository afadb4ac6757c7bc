"""Trains a small transformer on a GPU. usage: gpu_transformer.py STEPS [history]"""

import os
import sys
import time

import torch
from torch import nn

if "history" in sys.argv:
    torch.cuda.memory._record_memory_history(max_entries=100_000)
torch.backends.cuda.enable_mem_efficient_sdp(False)  # the simulated GPU has no kernels for it
layer = nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)
encoder = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
model = nn.Sequential(nn.Embedding(8000, 256), encoder, nn.Linear(256, 8000)).cuda()
optimizer = torch.optim.AdamW(model.parameters())


def train(steps):
    for _ in range(steps):
        tokens = torch.randint(8000, (16, 128), device="cuda")
        nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


train(5)
began, _ = time.perf_counter(), os.getloadavg()  # a count of instructions starts at that call
train(int(sys.argv[1]))
print((time.perf_counter() - began) / int(sys.argv[1]), flush=True)
os.getloadavg()
