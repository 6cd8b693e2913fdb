"""One job on text in four kinds of loop. A batch sleeps for a fixed time, so a larger one is far faster."""

import argparse
import random
import time

import torch
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("loop", choices=["plain", "accelerate", "lightning", "trainer"])
parser.add_argument("--batch", type=int, default=2)
parser.add_argument("--accumulate", type=int, default=4)
parser.add_argument("--gradient-checkpointing", action="store_true")
parser.add_argument("--seconds", type=float, default=0.05, help="for a batch")
parser.add_argument("--room", type=float, default=1e9, help="the samples that fit without checkpointing")
args = parser.parse_args()

lengths = random.Random(0).choices(range(4, 13), k=20_000)
train_data = [{"input_ids": [7] * length} for length in lengths]


def pad(samples):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(it["input_ids"]) for it in samples], True)
    return {"input_ids": ids, "attention_mask": ids.clamp(max=1)}


class Model(torch.nn.Module):
    """Checkpointing takes it three times as long, and lets sixteen times the batch fit."""

    supports_gradient_checkpointing = True
    gradient_checkpointing = False

    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(8, 2)

    def gradient_checkpointing_enable(self, *_, **__):
        self.gradient_checkpointing = True

    def forward(self, input_ids, attention_mask):
        if len(input_ids) > args.room * (16 if self.gradient_checkpointing else 1):
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        time.sleep(args.seconds * (3 if self.gradient_checkpointing else 1))
        return {"loss": self.embedding(input_ids).square().mean()}


def parts():
    model = Model()
    loader = DataLoader(train_data, batch_size=args.batch, shuffle=True, collate_fn=pad)
    return model, torch.optim.SGD(model.parameters(), lr=0.01), loader


def plain():
    model, optimizer, train_loader = parts()
    for number, batch in enumerate(train_loader):
        model(**batch)["loss"].backward()
        if number % args.accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()


def accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(gradient_accumulation_steps=args.accumulate)
    model, optimizer, train_loader = accelerator.prepare(*parts())
    for batch in train_loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()


def lightning():
    from lightning import LightningModule, Trainer

    model, optimizer, train_loader = parts()

    class Module(LightningModule):
        def training_step(self, batch):
            return model(**batch)["loss"]

        def configure_optimizers(self):
            return optimizer

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    Trainer(max_epochs=1, accumulate_grad_batches=args.accumulate, **quiet).fit(Module(), train_loader)


def trainer():
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        "checkpoints",
        per_device_train_batch_size=args.batch,
        gradient_accumulation_steps=args.accumulate,
        gradient_checkpointing=args.gradient_checkpointing,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
    )
    Trainer(Model(), arguments, data_collator=pad, train_dataset=train_data).train()


globals()[args.loop]()
