"""A LoRA fine-tune with TRL, as its users write one. The model has Qwen2.5-0.5B's shape and random weights,
and the texts are made up, so that nothing is downloaded. TINY=1 shrinks both for a CPU."""

import json
import os
import time
from typing import Any

import numpy
import torch
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config, TrainerCallback
from trl import SFTConfig, SFTTrainer, TrlParser

TINY = bool(os.environ.get("TINY"))
TIMED_SECONDS, WARM_SECONDS = float(os.environ.get("TIMED_SECONDS", 0)), 3
SHAPE = {
    "vocab_size": 151_936,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
if TINY:
    SHAPE.update(vocab_size=512, hidden_size=56, intermediate_size=128, num_hidden_layers=2)


class Timer(TrainerCallback):
    """With TIMED_SECONDS, the script times itself for so long after a warm-up, and ends."""

    def __init__(self) -> None:
        self.samples = self.tokens = self.padded = 0
        self.steps: list[tuple[float, int, int, int]] = []

    def count(self, _model: Any, _args: Any, inputs: dict[str, Any]) -> None:
        self.samples += len(inputs["input_ids"])
        self.tokens += inputs["attention_mask"].sum()
        self.padded += inputs["input_ids"].numel()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        finished = int(self.tokens)
        self.steps.append((time.monotonic(), self.samples, finished, self.padded))
        warm = [step for step in self.steps if step[0] >= self.steps[0][0] + WARM_SECONDS]
        if warm and warm[-1][0] - warm[0][0] >= TIMED_SECONDS:
            seconds, samples, tokens, padded = (last - first for first, last in zip(warm[0], warm[-1]))
            figures = {
                "effective_batch": samples / (len(warm) - 1),
                "ips": samples / seconds,
                "tokens_per_second": tokens / seconds,
                "padding_share": 1 - tokens / padded,
            }
            print("\nTIMED", json.dumps(figures), flush=True)
            os._exit(0)


def texts(count: int) -> Dataset:
    """Lengths as in instruction data: most are short, and a few are several times the median."""
    random = numpy.random.default_rng(0)
    lengths = random.lognormal(numpy.log(24 if TINY else 180), 0.5, count).clip(8, 768).astype(int)
    return Dataset.from_dict({"input_ids": [random.integers(2, 500, length) for length in lengths]})


def main() -> None:
    (args,) = TrlParser(SFTConfig).parse_args_and_config()
    args.dataset_kwargs = {"skip_prepare_dataset": True}
    words = Tokenizer(models.WordLevel({"<pad>": 0, "<eos>": 1}, unk_token="<eos>"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")
    with torch.device(args.device):
        model = AutoModelForCausalLM.from_config(
            Qwen2Config(**SHAPE), dtype=torch.bfloat16 if args.bf16 else torch.float32
        )
    trainer = SFTTrainer(
        model,
        args,
        train_dataset=texts(20_000),
        processing_class=tokenizer,
        peft_config=LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    if TIMED_SECONDS:
        timer = Timer()
        trainer.model.register_forward_pre_hook(timer.count, with_kwargs=True)
        trainer.add_callback(timer)
    trainer.train()


main()
