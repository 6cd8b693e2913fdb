"""A Hugging Face Trainer job that reads a config file, for docs/finetuning.md.

Its model's weights and its texts are made up, so it downloads nothing, and it is small enough for a CPU.
It needs transformers and accelerate.

orchestrate tune -- python examples/finetune.py examples/finetune.yaml
"""

import random
import sys

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import HfArgumentParser, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

TEXTS = 20_000
USUAL_TOKENS = 20
WIDTH = 32
LAYERS = 2


def made_up_text() -> torch.Tensor:
    length = round(USUAL_TOKENS * random.lognormvariate(0, 0.4))
    return torch.randint(1, 1000, (length + 2,))


def collate(texts: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    ids = pad_sequence(texts, batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": ids.masked_fill(ids == 0, -100)}


def main() -> None:
    (arguments,) = HfArgumentParser(TrainingArguments).parse_yaml_file(sys.argv[1])
    config = LlamaConfig(
        vocab_size=1000,
        hidden_size=WIDTH,
        intermediate_size=4 * WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=4,
    )
    texts = [made_up_text() for _ in range(TEXTS)]
    Trainer(LlamaForCausalLM(config), arguments, data_collator=collate, train_dataset=texts).train()


if __name__ == "__main__":
    main()
