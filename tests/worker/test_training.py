"""The worker really trains: its losses are PyTorch's, and every model learns."""

import statistics
import struct

import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")


def small_net(folder):
    torch.manual_seed(1)
    net = nn.Sequential(nn.Conv2d(3, 6, 3), nn.Tanh(), nn.Conv2d(6, 5, 1), nn.Flatten(), nn.Linear(180, 4))
    torch.jit.script(net).save(folder / "net.pt")
    return net


def normalised(palette):
    pixels = (torch.tensor(palette) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    return pixels[:, :, None, None].repeat(1, 1, 8, 8)


def reference(net, optimizer, inputs, targets, steps, dtype=None, scaler=None):
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    losses = []
    for _ in range(steps):
        with torch.autocast("cpu", dtype or torch.bfloat16, enabled=dtype is not None):
            loss = functional.cross_entropy(net(inputs).flatten(0, -2), targets.flatten())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def optimizer_for(net, name):
    if name == "sgd":
        return torch.optim.SGD(net.parameters(), lr=0.005, momentum=0.9, weight_decay=0.5)
    return torch.optim.AdamW(net.parameters(), lr=0.005, weight_decay=0.5)


@pytest.mark.parametrize(
    "optimizer, options",
    [
        ("adamw", {}),
        ("sgd", {"channels_last": "false"}),
        ("sgd", {"batch": 2, "accumulate": 2, "workers": 2}),
    ],
)
def test_losses_match_pytorch(worker, colours, optimizer, options):
    folder, palette = colours
    net = small_net(worker.folder)
    job = {"model": "net.pt", "data": folder, "image_size": 8, "lr": 0.005, "weight_decay": 0.5}
    run = worker(steps=10, optimizer=optimizer, **job, **options)
    wanted = reference(net, optimizer_for(net, optimizer), normalised(palette), torch.arange(4), 10)
    assert run.losses == pytest.approx(wanted, rel=1e-4)
    assert {(step["samples"], step["batches"]) for step in run.steps} == {(4, options.get("accumulate", 1))}


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_fp16_skips_the_updates_that_overflow_as_pytorch_does(worker, colours, optimizer):
    folder, palette = colours
    net = small_net(worker.folder)
    job = {"model": "net.pt", "data": folder, "image_size": 8, "lr": 0.005, "weight_decay": 0.5}
    with torch.no_grad():
        net[-1].weight *= 12
    torch.jit.script(net).save(worker.folder / "net.pt")
    run = worker(steps=10, optimizer=optimizer, precision="fp16", **job)
    inputs, scaler = normalised(palette), torch.amp.GradScaler("cpu")
    wanted = reference(net, optimizer_for(net, optimizer), inputs, torch.arange(4), 10, torch.float16, scaler)
    assert wanted[0] == wanted[1] > wanted[-1], "the job must overflow at first, and then learn"
    assert run.losses == pytest.approx(wanted, rel=0.05, abs=0.01)


def test_bf16_rounds_differently_from_fp32(worker):
    full, half = (worker(precision=precision).losses for precision in ("fp32", "bf16"))
    assert half != full
    assert half == pytest.approx(full, rel=0.05)


@pytest.mark.parametrize("token_bytes, code", [(1, "B"), (2, "H"), (4, "I")])
def test_a_token_file_trains_a_model_with_tied_weights_as_in_pytorch(worker, token_bytes, code):
    ids = [3, 1, 4, 1, 5, 9, 2, 6, 5]
    (worker.folder / "ids.bin").write_bytes(struct.pack(f"<9{code}", *ids))
    torch.manual_seed(1)
    net = nn.Sequential(nn.Embedding(10, 6), nn.Linear(6, 10))
    net[1].weight = net[0].weight
    torch.jit.script(net).save(worker.folder / "net.pt")
    job = {"model": "net.pt", "data": "ids.bin", "seq_len": 4, "vocab": 10, "token_bytes": token_bytes}
    run = worker(batch=2, steps=5, lr=0.005, weight_decay=0.5, **job)
    wanted = reference(net, optimizer_for(net, "adamw"), torch.tensor(ids[:-1]), torch.tensor(ids[1:]), 5)
    assert run.losses == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize(
    "mode, options",
    [
        ("RGB", {"format": "JPEG", "subsampling": 2}),
        ("RGB", {"format": "JPEG", "subsampling": 0, "progressive": True}),
        ("L", {"format": "JPEG"}),
        ("CMYK", {"format": "JPEG"}),
        ("RGBA", {"format": "PNG"}),
        ("LA", {"format": "PNG"}),
        ("P", {"format": "PNG"}),
    ],
)
def test_each_kind_of_image_decodes_to_pillow_s_colours(worker, colours, mode, options):
    folder, palette = colours
    decoded = []
    for colour, file in zip(palette, sorted(folder.glob("*/only.png"))):
        file.unlink()
        image = Image.new("RGB", (75, 51), colour).convert(mode, dither=Image.Dither.NONE)
        image.save(file.with_suffix(".JPEG"), quality=95, **options)
        decoded.append(Image.open(file.with_suffix(".JPEG")).convert("RGB").getpixel((5, 5)))
    net = small_net(worker.folder)
    wanted = functional.cross_entropy(net(normalised(decoded)), torch.arange(4)).item()
    run = worker(model="net.pt", data=folder, image_size=8, lr=0)
    assert run.losses == pytest.approx([wanted] * 3, abs=0.003)


def learns(losses):
    return statistics.fmean(losses[-5:]) < 0.7 * statistics.fmean(losses[:5])


def test_the_default_workload_learns(worker):
    assert learns(worker(batch=32, workers=1, steps=100).losses)


@pytest.mark.parametrize("data", ["generated", "device"])
def test_gpt_learns(worker, tiny_gpt, data):
    assert learns(worker(batch=16, steps=60, lr=0.01, data=data, **tiny_gpt).losses)


def test_resnet50_learns_the_batch_that_stays_on_the_device(worker):
    run = worker(model="resnet50", data="device", image_size=32, classes=1000, steps=3)
    assert run.facts["parameters"] == 25_557_032
    assert run.losses[-1] < run.losses[0]


def test_the_custom_worker_example_learns(worker):
    worker.binary = worker.binary.parent / "examples/custom_worker"
    run = worker(batch=32, workers=2, steps=100)
    assert learns(run.losses)
    assert run.facts["dataset_size"] == 10_000


def test_a_torchscript_model_with_too_few_outputs_is_refused(worker):
    small_net(worker.folder)
    message = worker(model="net.pt", image_size=8).failure(1, "CRASH", "bad_config")
    assert "returns shape [4, 4], but this data needs [4, 10]" in message


def test_an_error_inside_torchscript_is_a_crash_with_its_reason(worker):
    small_net(worker.folder)
    assert "cannot be multiplied" in worker(model="net.pt", image_size=9).failure(1, "CRASH", "crash")
