"""`tune`, further axes, and the proof of an answer. The search itself is simulated in crates/core/tests."""

import subprocess

import pytest
from cli.driver import best, by_cell, codes, fake

SHAPED = "die(CUDA_OOM) if b > 200 else steps(min(30 * b, 1000 + b / 20, 300 * max(w, 0.5)))"
RANGES = ["--batch=8..1024", "--workers=0..12"]


def test_tune_ties_with_the_grid_in_six_starts_and_shares_its_folder(here):
    tuned = here.json("tune", *RANGES, *fake(SHAPED))
    measured = [cell for cell in tuned["trials"] if cell["status"] != "SKIPPED"]
    assert {(cell["batch_size"], cell["num_workers"]) for cell in measured} == set(here.calls())
    assert len(here.calls()) <= 6 and here.json("resume") == tuned
    assert tuned["not_scouted"] == "reports_itself" and len(tuned["predictions"]) > len(measured)
    assert all("motive" in trial for trial in here.trials(tuned["run_dir"]) if trial["purpose"] == "search")
    full = here.json("grid", *RANGES, *fake(SHAPED))
    assert best(full) == (64, 4) and full["run_dir"] == tuned["run_dir"]
    assert best(tuned)[1] == 4 and by_cell(full)[best(tuned)]["tied"]
    searched = [trial["id"] for trial in here.trials(tuned["run_dir"]) if trial["purpose"] == "search"]
    assert all(name.endswith("-t1") for name in searched)


def test_with_more_starts_it_finds_the_very_cell_that_the_grid_does(here):
    assert best(here.json("tune", *RANGES, "--confirm=2", *fake(SHAPED))) == (64, 4)


def test_tune_needs_no_ranges_and_keeps_to_the_usable_cores(here):
    report = here.json("tune", *fake(SHAPED), wrapper=["taskset", "-c", "0"])
    assert report["plan"]["space"]["workers"] == [0, 1]
    assert report["best"]["ips"] == pytest.approx(300) and best(report) == (16, 1)


def test_tune_takes_a_batch_between_powers_of_two(here):
    memory = "peak_vram_mb=1000 + 275 * b, total_vram_mb=16000"
    code = f"b > 54 and die(CUDA_OOM); steps(b / (0.05 + b / 2000), {memory})"
    report = here.json("tune", *fake(code))
    assert best(report) == (48, 0) and max(here.calls())[0] == 48 and len(here.calls()) <= 6


@pytest.mark.parametrize(
    "rate, noise, verdict", [(150, 0, "switch"), (101, 0, "keep"), (106, 0.5, "inconclusive")]
)
def test_the_verdict_goes_by_the_gains_interval(here, rate, noise, verdict):
    level = f"({rate} if b == 2 else 100) * (1 + {noise} * math.sin(n))"
    code = f"import math\nfor n in range(40): steps({level}, count=40)"
    report = here.json("grid", "--batch=1,2", "--workers=0", "--baseline=1,0", *fake(code))
    assert report["verdict"] == verdict
    assert report["gain"]["speedup_low"] <= report["gain"]["speedup"] <= report["gain"]["speedup_high"]


def test_limits_and_tolerance_change_the_answer_without_a_new_trial(here):
    code = "steps(1000 + b, peak_vram_mb=10 * b, total_vram_mb=1400)"
    assert best(here.json("grid", "--batch=8..128", "--workers=0", "--confirm=0", *fake(code))) == (64, 0)
    assert best(here.json("report", "--max-vram=100%")) == (128, 0)
    assert best(here.json("report", "--max-vram=200M")) == (8, 0)
    assert best(here.json("report", "--tolerance=4%")) == (32, 0)
    assert "memory limit" in here.json("report", "--max-vram=1%", code=1)["reason"]


def test_a_job_keeps_the_same_margin_below_a_cap_of_its_own(here):
    code = "steps(10 * b, peak_vram_mb=10 * b, total_vram_mb=80_000, vram_cap_mb=660)"
    report = here.json("grid", "--batch=16..64", "--workers=0", "--confirm=0", *fake(code))
    assert best(report) == (32, 0) and report["best"]["total_vram_mb"] == 80_000


@pytest.mark.parametrize("busy, said", [(98, "It waits on the GPU"), (49, "the GPU is busy only 49%")])
def test_an_idle_gpu_is_not_called_the_bottleneck(here, busy, said):
    code = f"record(ips=7, reader_ratio=0.02, peak_vram_mb=500, total_vram_mb=1000, avg_gpu_util={busy})"
    table = here.run("grid", "--batch=8", "--workers=0", *fake(code, output=True)).stdout
    assert said in " ".join(table.split())


def test_an_effective_batch_is_kept_by_accumulation(here):
    code = "assert b * int(sys.argv[2]) == 24; steps(b)"
    report = here.json(
        "grid", "--effective-batch=24", "--batch=5..12:1", "--workers=0", *fake(code), "{accumulate}"
    )
    assert [(cell["batch_size"], cell["accumulate"]) for cell in report["trials"]] == [
        (12, 2),
        (8, 3),
        (6, 4),
    ]
    assert report["paste"].endswith(" 2")


def test_an_accumulation_that_the_command_cannot_take_is_left_to_the_user(here):
    grid = ["grid", "--effective-batch=24", "--batch=4,8", "--workers=0"]
    told = "set gradient accumulation to 3 steps, for an effective batch of 24"
    assert here.run(*grid, *fake("steps(b)")).stdout.partition("\n\n")[0].endswith(f"# and {told}")
    warning = here.json("report")["findings"][0]
    assert warning["code"] == "accumulation_unmeasured" and told in warning["message"]


def test_the_line_to_paste_sets_each_variable_that_the_job_reads(here):
    code = "print(os.environ['ORCHESTRATE_ACCUMULATE'], os.environ['ORCHESTRATE_AXIS_MODE']); steps(b)"
    options = ["--effective-batch=24", "--batch=4,8", "--workers=1", "--axis=mode=very fast"]
    report = here.json("grid", *options, *fake(code), "{batch}")
    assert "accumulation_unmeasured" not in codes(report)
    here.env["ORCHESTRATE_EVENTS"] = "events"
    pasted = subprocess.check_output(report["paste"], shell=True, cwd=here.path, env=here.env)
    assert (pasted, here.calls()[-1]) == (b"3 very fast\n", (8, 1))


@pytest.mark.parametrize("command", ["grid", "tune"])
def test_a_further_axis_has_its_own_ooms(here, command):
    code = "half = sys.argv[2] == 'bf16'; b > (64 if half else 16) and die(CUDA_OOM); steps(b * (1 + half))"
    report = here.json(
        command, "--batch=8..128", "--workers=0", "--axis=precision=fp32,bf16", *fake(code), "{precision}"
    )
    assert (best(report), report["best"]["axes"]) == ((64, 0), {"precision": "bf16"})


def test_a_soak_steps_down_from_memory_that_spikes_late(here):
    code = "steps(b, count=100, peak_vram_mb=100, total_vram_mb=1000); steps(b, peak_vram_mb=30 * b)"
    report = here.json("grid", "--batch=8..32", "--workers=0", "--soak=5m", *fake(code))
    assert best(report) == (16, 0) and report["best"]["soaked"]


def test_the_gain_over_a_baseline_outside_the_grid(here):
    code = "emit(event='facts', dataset_size=360_000); steps()"
    options = ["--batch=16,32", "--workers=2", "--baseline=8,0", "--price-per-hour=2"]
    table = " ".join(here.run("grid", *options, *fake(code)).stdout.split())
    assert "4.0 times as fast as your batch 8, 0 workers" in table
    assert "15 min 0 s instead of 1 h 0 min, and costs 0.50 instead of 2.00" in table
    assert len(here.json("report")["trials"]) == 2


def test_a_faster_baseline_outside_the_grid_is_to_be_kept(here):
    def found(*options):
        report = here.json("grid", "--batch=16,32", "--workers=0", *options, *fake("steps(10 * b)"))
        return codes(report)

    assert "baseline_faster" in found("--baseline=64,0")
    assert "baseline_faster" not in found("--baseline=8,0")


def test_a_baseline_that_is_as_fast_is_to_be_kept(here):
    code = "emit(event='facts', dataset_size=3000); steps(100)"
    table = here.run("grid", "--batch=16,32", "--workers=0", "--baseline=32,0", *fake(code)).stdout
    assert table.startswith("Keep your batch 32, 0 workers: 100 samples/s") and "Use:" not in table
    assert "batch 16, 0 workers is 1.00 times as fast" in " ".join(table.split())
    assert "what a model learns" not in " ".join(table.split())
