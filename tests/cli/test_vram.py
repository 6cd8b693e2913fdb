"""`vram`, and `estimate` on the run that it leaves."""

import json
import signal

import pytest
from cli.driver import fake, wait_for

# 500 MiB and 100 for each sample, on a GPU of 10,000.
JOB = """
emit(event="facts", parameters=1234567, model_vram_mb=40.0)
if b > 64:
    emit(event="memory", peak_vram_mb=9700, peak_allocated_mb=9600, total_vram_mb=10000)
    die(CUDA_OOM)
steps(count=2, peak_vram_mb=500 + 100 * b, peak_allocated_mb=400 + 90 * b, total_vram_mb=10000)
"""


def test_it_climbs_to_the_first_oom_and_gives_the_line(here):
    report = here.json("vram", "--out", "out", *fake(JOB))
    assert here.calls() == [(2**power, 0) for power in range(8)]
    assert (report["parameters"], report["model_vram_mb"], report["steps"]) == (1234567, 40.0, 2)
    *fitting, oom = report["batches"]
    assert [row["peak_allocated_mb"] for row in fitting] == [400 + 90 * 2**power for power in range(7)]
    assert (oom["verdict"], oom["peak_reserved_mb"], oom["peak_process_mb"]) == ("out_of_memory", 9700, None)
    assert (report["fixed_mb"], report["per_sample_mb"]) == pytest.approx((500, 100))
    assert (report["largest_batch"], report["predicted_largest_batch"]) == (64, 85)
    assert (report["figure"], report["untried"]) == ("reserved", [256, 512])

    assert here.json("report", "out") == report == here.json("resume", "out")
    assert len(here.calls()) == 8
    table = here.run("report", "out").stdout
    assert "500 MiB fixed, and 100 MiB a sample" in table
    assert table.endswith("of those tried: 64\n")


@pytest.mark.parametrize(
    ("tool", "tried"), [(["vram"], {1, 2, 3, 4, 6, 12}), (["validate", "--max-batch=5"], {1, 2, 3, 4})]
)
def test_a_tool_keeps_to_the_divisors_of_an_effective_batch(here, tool, tried):
    here.run(*tool, "--effective-batch=12", *fake(JOB))
    assert {batch for batch, _ in here.calls()} == tried


def test_the_whole_process_is_told_from_the_reserved_memory(here, nvml):
    job = "take_gpu(1100 + 100 * b); steps(count=2, peak_vram_mb=500 + 100 * b); time.sleep(600)"
    report = here.json("vram", "--batch", "2,4", *fake(job))
    figures = [(row["peak_reserved_mb"], row["peak_process_mb"]) for row in report["batches"]]
    assert figures == [(700, 1300), (900, 1500)]
    assert (report["figure"], report["fixed_mb"]) == ("process", 1100)


def test_too_little_data_is_no_oom(here):
    job = 'emit(event="facts", dataset_size=10, batch_size=min(b, 10)); steps(count=2)'
    report = here.json("vram", "--batch", "8..64", *fake(job))
    assert [row["verdict"] for row in report["batches"]] == ["fits", "too_little_data"]
    assert (report["largest_batch"], report["figure"]) == (8, "host_ram")
    assert report["batches"][0]["peak_reserved_mb"] is None


def test_ctrl_c_keeps_the_rows_and_resume_adds_the_rest(here):
    job = "hang() if (b, attempt) == (4, 1) else steps(count=2)"
    process = here.start("vram", "--batch", "1..8", "--format", "json", *fake(job))
    wait_for(lambda: here.lines("hanging"))
    process.send_signal(signal.SIGINT)
    partial = json.loads(process.communicate()[0])
    assert (process.returncode, partial["untried"]) == (130, [4, 8])
    assert partial["findings"][0]["code"] == "unfinished"
    assert here.json("resume")["largest_batch"] == 8
    assert [batch for batch, _ in here.calls()] == [1, 2, 4, 4, 8]
    assert not here.survivors()


def test_nothing_fits(here):
    assert here.json("vram", *fake("die(CUDA_OOM)"), code=1)["largest_batch"] is None


def test_it_shares_the_config_file_with_a_grid_but_never_a_folder(here):
    (here.path / "orchestrate.toml").write_text(
        'batch = "2,4"\nworkers = "1..2"\nout = "out"\nsteps = 3\nconfirm = 0'
    )
    here.run("grid", *fake())
    assert here.json("vram", *fake())["steps"] == 3
    assert [(t["batch_size"], t["num_workers"]) for t in here.trials("out-vram")] == [(2, 1), (4, 1)]
    assert "the kind of run" in here.run("vram", "--out", "out", *fake(), code=2).stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["grid", "--epochs", "2"], "--epochs is an option of `orchestrate validate`"),
        (["vram", "--soak", "1m"], "--soak is an option of `orchestrate grid`"),
        (["vram", "--workers", "0..4"], "one count"),
        (["vram", "--precision", "fp16"], "for the built-in worker"),
        (["validate", "--axis", "prefetch=2,4"], "--axis prefetch=2"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(here, words, complaint):
    assert complaint in here.run(*words, *fake(), code=2).stderr
    assert not here.calls()


def test_estimate_predicts_other_batches_from_the_run(here, nvml):
    here.run("vram", "--batch", "8..32", "--out", "out", *fake(JOB))
    report = here.json("estimate", "out", "--batch", "24,80,128")
    assert report["measured_batches"] == [8, 16, 32]
    figures = [(p["peak_mb"], p["allocated_mb"], p["pressure"], p["fits"]) for p in report["predictions"]]
    assert figures == [
        (2900, 2560, "low", True),
        (8500, 7600, "high", True),
        (13300, 11920, "critical", False),
    ]

    here.run("vram", "--batch", "8", "--out", "one", *fake(JOB))
    assert "fewer than two batch sizes" in here.run("estimate", "one", code=2).stderr
