"""The Trainer on a tiny GPT-2. Argument: long, leak, slow_data, keep_logits, or its remedy reduce_logits."""

import os
import sys
import tempfile
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

fault = "".join(sys.argv[1:])


class Tokens(torch.utils.data.Dataset):
    def __init__(self, size):
        self.size, self.cache = size, {}

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        ids = (index + torch.arange(32)) % 8000
        if fault == "slow_data":
            time.sleep(0.15)  # crawls
        if fault == "leak":
            self.cache[index] = torch.ones(250_000)  # leaks
        return {"input_ids": ids, "labels": ids}


def accuracy(outputs):
    guesses = outputs.predictions if fault == "reduce_logits" else outputs.predictions.argmax(-1)
    return {"accuracy": (guesses == outputs.label_ids).mean()}


def best_guess(logits, labels):
    return logits.argmax(-1)


set_seed(0)
print("pid trainer", os.getpid(), flush=True)
config = GPT2Config(vocab_size=8000, n_positions=32, n_embd=64, n_layer=2, n_head=2, use_cache=False)
arguments = TrainingArguments(
    tempfile.mkdtemp(),
    max_steps=1000 if fault in ("leak", "long") else 40,
    per_device_train_batch_size=4,
    per_device_eval_batch_size=4,
    eval_strategy="epoch",
    dataloader_num_workers=2,
    save_strategy="no",
    report_to=[],
    use_cpu=True,
)
trainer = Trainer(
    GPT2LMHeadModel(config),
    arguments,
    train_dataset=Tokens(4000),
    eval_dataset=Tokens(2000 if fault.endswith("logits") else 20),
    compute_metrics=accuracy,
    preprocess_logits_for_metrics=best_guess if fault == "reduce_logits" else None,
)
outcome = trainer.train()  # trains
print("\nresult", outcome.training_loss)
