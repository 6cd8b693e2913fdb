"""Saves, rotates and loads checkpoints with the real libraries. Prints the name of each part that passes."""

import os
import traceback
from pathlib import Path

import lightning
import numpy
import safetensors.torch
import tokenizers
import torch
import transformers
from orchestrate_probe import guard
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

WEIGHTS = {"w": torch.arange(4.0)}


def dataset_cache():
    if not os.path.exists("cache/train.pt"):
        os.makedirs("cache")
        torch.save(torch.ones(4), "cache/train.pt")
    (torch.load("cache/train.pt") * torch.ones(4, requires_grad=True)).sum().backward()


def torch_files():
    os.makedirs("fresh")
    for path in ("old.pt", Path("fresh/new.pt"), "fresh/é.pt"):
        torch.save(WEIGHTS, path)
        assert torch.load(path, mmap=True)["w"].equal(WEIGHTS["w"])
    with open("old.pt", "wb") as file:
        torch.serialization.save([1], file)
    assert torch.load("old.pt") == [1]
    torch.jit.script(torch.nn.Linear(1, 1)).save("old.pt")
    assert torch.jit.load("old.pt").weight.shape == (1, 1)
    assert guard.saving_seconds() > 0


def safetensors_files():
    before = guard.saving_seconds()
    safetensors.torch.save_file(WEIGHTS, "old.safetensors")
    assert guard.saving_seconds() > before
    assert safetensors.torch.load_file("old.safetensors")["w"].equal(WEIGHTS["w"])
    safetensors.torch.save_model(torch.nn.Linear(1, 1), "new.safetensors")
    with safetensors.safe_open("new.safetensors", "pt") as file:
        assert isinstance(file, safetensors.safe_open) and len(file.keys()) == 2


def numpy_files():
    numpy.save("old.npy", numpy.ones(3))
    numpy.load("old.npy", mmap_mode="r+")[0] = 5
    assert numpy.load("old.npy").sum() == 7
    numpy.ones(2).tofile("old.npy")
    assert numpy.fromfile("old.npy").sum() == 2
    numpy.savez("new.npz", x=numpy.ones(1))


def tensorboard_files():
    with SummaryWriter() as writer:
        writer.add_scalar("loss", 1.0)
    assert os.listdir(writer.log_dir)


def lightning_fit():
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", enable_progress_bar=False)
    trainer.fit(Model(), DataLoader(torch.ones(4, 2), batch_size=2, num_workers=1))
    assert os.listdir("lightning_logs/version_1/checkpoints") == ["epoch=1-step=4.ckpt"]
    Model.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)


def hugging_face_trainer():
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=4, n_positions=4)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, unk_token="a"))
    arguments = transformers.TrainingArguments(
        "hf",
        max_steps=3,
        save_steps=1,
        save_total_limit=1,
        use_cpu=True,
        push_to_hub=True,
        hub_model_id="nobody/nothing",
        report_to=["tensorboard"],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
        arguments,
        train_dataset=[{"input_ids": [0, 1], "labels": [0, 1]}] * 8,
        processing_class=transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="a"),
    )
    trainer.train()
    assert [path.name for path in Path("hf").glob("checkpoint-*")] == ["checkpoint-3"]
    trainer.save_model()
    trainer.push_to_hub()
    transformers.GPT2LMHeadModel.from_pretrained("hf/checkpoint-3").push_to_hub("nobody/nothing")
    assert transformers.PreTrainedTokenizerFast.from_pretrained("hf").get_vocab() == {"a": 0}


for part in (
    dataset_cache,
    torch_files,
    safetensors_files,
    numpy_files,
    tensorboard_files,
    lightning_fit,
    hugging_face_trainer,
):
    try:
        part()
        print("passed", part.__name__)
    except Exception:
        print(traceback.format_exc())
