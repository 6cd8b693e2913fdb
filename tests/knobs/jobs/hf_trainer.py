"""Shaped like transformers' examples: all of TrainingArguments comes from flags."""

import torch
from transformers import AutoModelForCausalLM, HfArgumentParser, Trainer, TrainingArguments

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
texts = [{"input_ids": torch.arange(2, 10), "labels": torch.arange(2, 10)}] * 200_000
Trainer(AutoModelForCausalLM.from_pretrained("model"), arguments, train_dataset=texts).train()
