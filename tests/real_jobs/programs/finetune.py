"""Hugging Face's Trainer on distilgpt2, with two DataLoader workers. Argument: leak, or big_batch."""

import os
import sys
import tempfile

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

MODEL = "distilbert/distilgpt2"
fault = "".join(sys.argv[1:])


class Sums(torch.utils.data.Dataset):
    def __init__(self):
        self.tokenizer, self.cache = AutoTokenizer.from_pretrained(MODEL), {}

    def __len__(self):
        return 2000

    def __getitem__(self, index):
        text = " ".join(f"{index} plus {term} is {index + term}." for term in range(10))
        ids = torch.tensor(self.tokenizer(text)["input_ids"][: 48 if fault == "big_batch" else 8])
        if fault == "leak":
            self.cache[index] = torch.ones(5_000_000)  # leaks
        return {"input_ids": ids, "labels": ids}


set_seed(0)
print("pid trainer", os.getpid(), flush=True)
model = AutoModelForCausalLM.from_pretrained(MODEL)
model.requires_grad_(False).transformer.h[-1].requires_grad_(True)
arguments = TrainingArguments(
    tempfile.mkdtemp(),
    max_steps=200 if fault == "leak" else 20,
    per_device_train_batch_size=256 if fault == "big_batch" else 1,
    dataloader_num_workers=2,
    save_strategy="no",
    report_to=[],
    use_cpu=True,
)
outcome = Trainer(model, arguments, train_dataset=Sums()).train()  # trains
print("\nresult", outcome.training_loss)
