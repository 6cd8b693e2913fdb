"""Makes up the data for one of five public scripts: data.py cifar|bert|gan|alpaca|nanogpt

Run it in the script's checkout. docs/benchmarks.md has the commands that train on it.
"""

from __future__ import annotations

import json
import pickle
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np

rng = np.random.default_rng(0)


def folder(name: str) -> Path:
    Path(name).mkdir(parents=True, exist_ok=True)
    return Path(name)


def cifar() -> None:
    """torchvision takes these only once the checksums in its datasets/cifar.py are set to None."""
    root = folder("data/cifar-10-batches-py")
    for name in [*(f"data_batch_{part}" for part in range(1, 6)), "test_batch"]:
        pixels, labels = rng.integers(256, size=(10_000, 3072), dtype=np.uint8), rng.integers(10, size=10_000)
        (root / name).write_bytes(pickle.dumps({"data": pixels, "labels": labels.tolist()}))
    (root / "batches.meta").write_bytes(pickle.dumps({"label_names": list("0123456789")}))


def bert() -> None:
    """A million pairs of sentences, from 30,000 words."""
    sys.path.insert(0, "")
    from bert_pytorch.dataset import WordVocab

    words = [f"w{number}" for number in range(30_000)]
    sentences = [" ".join(random.choices(words, k=random.randint(5, 14))) for _ in range(20_000)]
    pairs = (f"{random.choice(sentences)}\t{random.choice(sentences)}\n" for _ in range(10**6))
    Path("corpus.txt").write_text("".join(pairs))
    WordVocab([words]).save_vocab("vocab.pkl")
    Path("start.py").write_text("from bert_pytorch.__main__ import train\n\ntrain()\n")


def gan() -> None:
    """As many pairs as edges2shoes has, which are links to 64 files."""
    from PIL import Image

    files = [folder("data/files").resolve() / f"{number}.jpg" for number in range(64)]
    for file in files:
        Image.fromarray(rng.integers(256, size=(32, 64, 3), dtype=np.uint8)).resize((512, 256)).save(file)
    for split, count in [("train", 49_825), ("val", 200)]:
        root = folder(f"data/shoes/{split}")
        for number in range(count):
            (root / f"{number}.jpg").symlink_to(files[number % 64])


def alpaca() -> None:
    """OPT-125M with four of its layers and random weights. Each character is a token."""
    import transformers

    config = transformers.OPTConfig(num_hidden_layers=4)
    transformers.OPTForCausalLM(config).save_pretrained("opt")
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *map(chr, range(33, 324))]
    tokens += [f"w{number}" for number in range(len(tokens), config.vocab_size)]
    Path("opt/vocab.json").write_text(json.dumps({token: at for at, token in enumerate(tokens)}))
    Path("opt/merges.txt").write_text("#version: 0.2\n")
    special = {"bos_token": "</s>", "eos_token": "</s>", "unk_token": "</s>", "pad_token": "<pad>"}
    Path("opt/tokenizer_config.json").write_text(json.dumps(special))

    def row() -> dict[str, Any]:
        return {"instruction": "Say it.", "input": "", "output": "word " * int(rng.lognormal(2.3, 0.8))}

    Path("rows.json").write_text(json.dumps([row() for _ in range(3200)]))


def nanogpt() -> None:
    root = folder("data/shakespeare_char")
    for split in ("train", "val"):
        rng.integers(65, size=10**6, dtype=np.uint16).tofile(root / f"{split}.bin")
    (root / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 65}))


if __name__ == "__main__":
    random.seed(0)
    {make.__name__: make for make in (cifar, bert, gan, alpaca, nanogpt)}[sys.argv[1]]()
