"""Where settings come from, and what a wrong one is told."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def test_set_wins_over_the_worker_table(worker):
    (worker.folder / "job.toml").write_text('batch = "8..16"\n[worker]\nprefetch = 5\naccumulate = 2\n')
    run = worker("-c", "job.toml", prefetch=7)
    assert (run.facts["prefetch"], run.steps[0]["batches"]) == (7, 2)


def test_the_parent_s_accumulation_is_the_default(worker):
    assert worker(env={"ORCHESTRATE_ACCUMULATE": "3"}).steps[0]["samples"] == 12


def test_a_windows_file_with_top_level_keys_has_paths_relative_to_itself(worker, colours):
    (worker.folder / "jobs").mkdir()
    (worker.folder / "jobs/job.toml").write_bytes(b'\xef\xbb\xbfdata = "../colours"\r\nlr = 1\r\n')
    run = worker("--config_path", "jobs/job.toml")
    assert (run.code, run.facts["dataset_size"]) == (0, 4)


@pytest.mark.parametrize(
    "name, smaller", [("vision", {"image_size": 32}), ("language", {"seq_len": 8, "layers": 1, "width": 24})]
)
def test_the_examples_run(worker, name, smaller):
    assert len(worker("-c", EXAMPLES / f"{name}.toml", steps=1, **smaller).losses) == 1


@pytest.mark.parametrize(
    "settings, complaint",
    [
        ({"precison": "bf16"}, "did you mean `precision`?"),
        ({"precision": "fp8"}, "expected one of `bf16`, `fp16`, `fp32`"),
        ({"prefetch": 0}, "prefetch = 0: expected a whole number above 0"),
        ({"lr": "nan"}, "lr = nan: expected a finite number"),
        ({"data": ""}, "expected a name or a path"),
        ({"model": "resnet51"}, "`resnet51` is neither a built-in model nor a file"),
        ({"model": "events.jsonl"}, "cannot load events.jsonl as TorchScript"),
        ({"model": "gpt", "data": "."}, "`data` setting means images, but the `model` setting means tokens"),
        ({"model": "gpt", "heads": 7}, "cannot be split among 7 heads"),
    ],
)
def test_a_wrong_setting_is_explained(worker, settings, complaint):
    assert complaint in worker(**settings).failure(1, "CRASH", "bad_config")


def test_a_broken_or_missing_file_is_named(worker):
    (worker.folder / "job.toml").write_text("lr = 0.1\nmodel = resnet50\n")
    assert "job.toml, line 2" in worker("-c", "job.toml").failure(1, "CRASH", "bad_config")
    assert "cannot read absent.toml" in worker("-c", "absent.toml").failure(1, "CRASH", "bad_config")


def test_bad_usage_exits_1(worker):
    run = worker(batch=0)
    assert run.code == 1 and "--batch_size" in run.stderr


def test_an_unwritable_record_fails_before_any_training(worker):
    run = worker("-o", "events.jsonl/out.json")
    assert (run.code, run.events) == (1, [])
    assert run.stderr.startswith("error: cannot write the record to events.jsonl/out.json")
