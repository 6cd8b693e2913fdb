"""A Hugging Face Trainer script for accuracy.py: a GPT-2 from scratch, on random tokens."""

import argparse
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Progress(TrainerCallback):
    def on_log(self, args: Any, state: Any, _control: Any, **_: Any) -> None:
        print(f"progress 0 {state.global_step * args.gradient_accumulation_steps}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--workers", type=int, default=0)
    args = parser.parse_args()
    config = GPT2Config(vocab_size=8192, n_layer=args.layers, n_embd=64 * args.layers, n_head=args.layers)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(8192, (20_000, args.length))]
    arguments = TrainingArguments(
        "checkpoints",
        per_device_train_batch_size=args.batch,
        gradient_accumulation_steps=2,
        dataloader_num_workers=args.workers,
        num_train_epochs=100,
        logging_steps=2,
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows, callbacks=[Progress()]).train()
