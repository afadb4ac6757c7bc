"""Lightning on a small model. Argument: long, leak, slow_data, keep_logits, keep_predictions, or a remedy."""

import os
import sys
import time

import lightning
import torch

fault = "".join(sys.argv[1:])


class Tokens(torch.utils.data.Dataset):
    def __init__(self, size):
        self.size, self.cache = size, {}

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if fault == "slow_data":
            time.sleep(0.15)  # crawls
        if fault == "leak":
            self.cache[index] = torch.ones(250_000)  # leaks
        return (index + torch.arange(32)) % 8000


class Tagger(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Embedding(8000, 256), torch.nn.Linear(256, 8000))
        self.outputs = []

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.layers(batch).flatten(0, 1), batch.flatten())

    def validation_step(self, batch):
        logits = self.layers(batch)  # predicts
        if fault == "log_loss":
            self.log("loss", torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch.flatten()))
        else:
            self.outputs.append(logits)

    def predict_step(self, batch):
        return self.layers(batch)  # returns

    def on_validation_epoch_end(self):
        self.outputs.clear()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def loader(size):
    return torch.utils.data.DataLoader(Tokens(size), batch_size=2, num_workers=2)


lightning.seed_everything(0)
print("pid trainer", os.getpid(), flush=True)
trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False)
model, validation = Tagger(), loader(1200 if fault in ("keep_logits", "log_loss") else 10)
trainer.fit(model, loader({"leak": 4000, "long": 2000, "slow_data": 160}.get(fault, 40)), validation)
if fault.endswith("predictions"):
    trainer.predict(model, loader(1200), return_predictions=fault == "keep_predictions")
print("\nresult", model.layers[1].weight.sum().item())
