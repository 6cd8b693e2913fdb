"""Four public scripts, at the commits in docs/benchmarks.md, and every switch that suits each, by hand."""

from __future__ import annotations

from typing import NamedTuple

from speedups.edited import Edit


class Script(NamedTuple):
    # Where it runs, within its checkout.
    folder: str
    arguments: str
    before_training: str
    by_hand: list[Edit]
    # Epochs that a plain run needs to meet every shape.
    warm_epochs: int = 0


def lines(*codes: str) -> list[Edit]:
    return [Edit("line", code) for code in codes]


def options(*codes: str) -> list[Edit]:
    return [Edit("flag", code) for code in codes]


def arguments(place: str, *codes: str) -> list[Edit]:
    return [Edit("argument", code, place=place) for code in codes]


def in_bf16(*models: str) -> list[Edit]:
    return [Edit("around_call", 'with torch.autocast("cuda", torch.bfloat16):', it) for it in models]


def for_images(*models: str) -> list[Edit]:
    layouts = [f"{it}.to(memory_format=torch.channels_last)" for it in models]
    compiled = [f"{it}.compile(dynamic=False)" for it in models]
    return lines(TF32, "torch.backends.cudnn.benchmark = True", *layouts, *compiled)


TF32 = 'torch.set_float32_matmul_precision("high")'
LOADER = ["pin_memory=True", "persistent_workers=True"]

SCRIPTS = {
    "cifar": Script(
        ".",
        "main.py",
        "main.py:93",
        arguments("main.py:44", "batch_size=1024", "num_workers=14", *LOADER)
        + arguments("main.py:87", "fused=True")
        + in_bf16("net")
        + for_images('getattr(net, "module", net)'),
        warm_epochs=1,
    ),
    "gan": Script(
        "implementations/pix2pix",
        "pix2pix.py --dataset_name shoes",
        "pix2pix.py:121",
        options("batch_size=96", "n_cpu=14")
        + arguments("pix2pix.py:89", *LOADER)
        + arguments("pix2pix.py:79", "fused=True")
        + arguments("pix2pix.py:80", "fused=True")
        + in_bf16("generator", "discriminator")
        + for_images("generator", "discriminator"),
    ),
    "alpaca": Script(
        ".",
        "train.py --model_name_or_path opt --data_path rows.json --output_dir out --num_train_epochs 100"
        " --per_device_train_batch_size 4 --gradient_accumulation_steps 8 --save_steps 2000"
        " --learning_rate 2e-5 --report_to none",
        "train.py:216",
        options("per_device_train_batch_size=32", "gradient_accumulation_steps=1", "dataloader_num_workers=2")
        + options("tf32=True", "bf16=True", "optim=adamw_torch_fused", "torch_compile=True"),
        warm_epochs=1,
    ),
    "bert": Script(
        ".",
        "start.py -c corpus.txt -v vocab.pkl -o bert.model",
        "bert_pytorch/trainer/pretrain.py:66",
        options("batch_size=2048", "num_workers=14")
        + arguments("bert_pytorch/__main__.py:53", *LOADER)
        + arguments("bert_pytorch/trainer/pretrain.py:58", "fused=True")
        + in_bf16("self.model")
        + lines(TF32, "self.model.forward = torch.compile(self.model.forward, dynamic=False)"),
    ),
}
