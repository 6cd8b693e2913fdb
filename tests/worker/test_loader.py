"""Which batches the loader delivers, and what it says about bad data."""

import pytest
from PIL import Image


def test_batches_follow_the_seed_and_not_the_worker_count(worker):
    def losses(seed, workers):
        return worker(workers=workers, steps=7, threads=1, env={"ORCHESTRATE_SEED": str(seed)}).losses

    inline = losses(5, 0)
    assert losses(5, 3) == inline
    assert losses(2**64 - 1, 0) != inline


def test_the_queue_is_bounded(worker):
    run = worker(model="resnet18", image_size=32, workers=2, prefetch=3, steps=8)
    assert 0 < max(step["ready"] for step in run.steps) <= 6


def test_the_loader_starts_over_and_never_gives_a_short_batch(worker, colours):
    run = worker(data=colours[0], batch=3, workers=2, steps=9)
    assert run.facts["epoch_batches"] == 1
    assert [step["samples"] for step in run.steps] == [3] * 9


def test_no_model_measures_the_loader_alone(worker):
    run = worker(model="none", workers=1)
    assert run.record["ips"] > 0 and run.facts["parameters"] == 0
    assert ["loss" in step for step in run.steps] == [False] * 3


def test_only_images_in_the_training_split_count(worker, colours):
    root = worker.folder / "set"
    (root / "val/class0").mkdir(parents=True)
    Image.new("RGB", (9, 9)).save(root / "val/class0/held_out.png")
    colours[0].rename(root / "train")
    (root / "train/class0/notes.txt").write_text("not an image")
    (root / "train/class0/._only.png").write_text("left by macOS")
    run = worker(data=root)
    assert (run.code, run.facts["dataset_size"]) == (0, 4)


def test_a_dataset_smaller_than_the_batch_is_named(worker, colours):
    message = worker(data=colours[0], batch=5).failure(1, "CRASH", "batch_too_large")
    assert f"{colours[0]} has 4 samples" in message


def test_an_empty_or_missing_dataset_is_named(worker):
    (worker.folder / "hollow/cats").mkdir(parents=True)
    assert "hollow has no class folder" in worker(data="hollow").failure(1, "CRASH", "bad_config")
    assert "data at absent" in worker(data="absent").failure(1, "CRASH", "bad_config")


@pytest.mark.parametrize("workers, keep", [(0, 0), (2, 100), (2, 700)])
def test_an_unreadable_image_is_named(worker, colours, workers, keep):
    broken = colours[0] / "class2/broken.jpg"
    Image.effect_noise((200, 200), 60).convert("RGB").save(broken)
    broken.write_bytes(broken.read_bytes()[:keep])
    assert str(broken) in worker(data=colours[0], batch=5, workers=workers).failure(1, "CRASH", "bad_config")


@pytest.mark.parametrize(
    "content, complaint",
    [
        (b"", "has 0 tokens"),
        (bytes(201), "no whole number of 2-byte tokens"),
        (b"\x00\x01" * 100, "holds token 256, but vocab is 64"),
    ],
)
def test_a_bad_token_file_is_named(worker, tiny_gpt, content, complaint):
    (worker.folder / "ids.bin").write_bytes(content)
    message = worker(data="ids.bin", workers=1, **tiny_gpt).failure(1, "CRASH", "bad_config")
    assert "ids.bin" in message and complaint in message
