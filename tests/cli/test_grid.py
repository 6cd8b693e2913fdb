"""What a grid measures, stores and prints."""

import json
import pty
import re
import shutil
import subprocess

import pytest
from cli.driver import BINARY, ROOT, best, by_cell, fake, shown_by

SMALL = ["--batch", "8..32", "--workers", "0..2", "--out", "out"]
KEYS = [
    "batch_size",
    "num_workers",
    "warmup_steps",
    "measure_steps",
    "status",
    "cause",
    "error",
    "ips",
    "avg_reader_cost",
    "avg_batch_cost",
    "reader_ratio",
    "peak_vram_mb",
    "total_vram_mb",
    "vram_pct",
    "avg_gpu_util",
    "avg_cpu_pct",
]


def test_every_cell_is_ranked_and_stored_with_its_log_and_steps(here):
    report = here.json("grid", *SMALL, *fake("print('hello'); steps()"))
    rates = [cell["ips"] for cell in report["trials"]]
    assert rates == sorted(rates, reverse=True) and len(rates) == 9
    assert best(report) == (16, 2) and report["best"]["ips"] == pytest.approx(400)
    for path in here.trial_files():
        trial = json.loads(path.read_text())
        assert set(KEYS) <= set(trial) and trial["format_version"] == 1
        assert trial["peak_vram_mb"] is trial["avg_gpu_util"] is trial["avg_reader_cost"] is None
        assert path.with_suffix(".log").read_text() == "hello\n"
        assert path.with_suffix(".events.jsonl").stat().st_size > 0
    assert not (here.path / "out/scratch").exists()


def test_a_record_is_enough_and_steps_override_it(here):
    code = "record(ips=7, peak_vram_mb=500, total_vram_mb=1000, avg_gpu_util=80); w and steps(100, 12)"
    cells = by_cell(here.json("grid", "--batch=8", "--workers=0,1", *fake(code, output=True)))
    assert (cells[8, 0]["ips"], cells[8, 0]["vram_pct"], cells[8, 0]["avg_gpu_util"]) == (7, 50, 80)
    assert (cells[8, 1]["ips"], cells[8, 1]["vram_pct"]) == (pytest.approx(100), 50)


def test_zeros_in_a_failed_record_are_null(here):
    code = "record(status='OOM', ips=0, peak_vram_mb=0, avg_cpu_pct=0, measure_steps=0); sys.exit(137)"
    (cell,) = here.json("grid", "--batch=8", "--workers=0", *fake(code, output=True), code=1)["trials"]
    assert cell["cause"] == "gpu_oom"
    assert cell["ips"] is cell["peak_vram_mb"] is cell["avg_cpu_pct"] is cell["measure_steps"] is None


def test_placeholders_are_filled_within_arguments_and_no_shell_sees_them(here):
    words = ["--b={batch}x{workers}", "{warmup_steps} {measure_steps}", "$HOME; {other}", "{{batch}}"]
    code = "append('argv', json.dumps(sys.argv[2:])); steps()"
    options = ["--batch=8", "--workers=3", "--warmup-steps=2", "--measure-steps=5"]
    (cell,) = here.json("grid", *options, *fake(code), *words)["trials"]
    assert json.loads(here.lines("argv")[0]) == ["--b=8x3", "2 5", "$HOME; {other}", "{8}"]
    assert (cell["warmup_steps"], cell["measure_steps"]) == (2, 5)


def test_an_endless_trial_is_ended_as_a_success_whatever_the_pace_of_its_lines(here):
    code = "steps(100, pace=0.002 * w); time.sleep(600)"
    cells = by_cell(here.json("grid", "--batch=8", "--workers=0,1", "--confirm=0", *fake(code)))
    assert [cell["ips"] for cell in cells.values()] == pytest.approx([100, 100])
    assert not here.survivors()


def test_only_what_is_missing_runs_again(here):
    first = here.json("grid", "--batch=8,16", "--workers=0..1", "--confirm=0", *fake())
    assert here.json("grid", "--batch=8,16", "--workers=0..1", "--confirm=0", *fake()) == first
    assert here.json("resume") == here.json("report") == first
    assert here.json("resume", first["run_dir"], cwd="/") == first
    assert len(here.calls()) == 4
    wider = here.json("grid", "--batch=8..32", "--workers=0..1", "--confirm=0", "--budget=1h", *fake())
    assert wider["run_dir"] == first["run_dir"] and sorted(here.calls()[4:]) == [(32, 0), (32, 1)]


def test_a_narrower_range_answers_for_itself_and_the_folder_keeps_all(here):
    here.run("grid", *SMALL, *fake())
    assert best(here.json("grid", *SMALL, "--workers=0..1", *fake())) == (8, 1)
    assert len(here.json("report", "out")["trials"]) == 9


def test_a_gpu_oom_rules_out_that_batch_and_larger_ones(here):
    command = ["--batch=8..128", "--workers=0..1", *fake("die(CUDA_OOM) if b >= 64 else steps()")]
    cells = by_cell(here.json("grid", *command))
    assert [cell for cell in here.calls() if cell[0] >= 64] == [(64, 1)]
    assert [cell["status"] for cell in cells.values()] == ["SUCCESS"] * 6 + ["OOM"] + ["SKIPPED"] * 3
    assert cells[128, 0]["cause"] == "pruned" and "batch 64, 1 worker" in cells[128, 0]["error"]
    assert [cell["status"] for cell in here.json("grid", "--no-prune", *command)["trials"]].count("OOM") == 4


def test_a_host_oom_rules_out_nothing(here):
    report = here.json("grid", *SMALL, *fake("die('MemoryError') if (b, w) == (16, 2) else steps()"))
    assert [cell["cause"] for cell in report["trials"]] == [None] * 8 + ["host_oom"]


def test_the_table_fits_a_screen_and_says_what_matters(here):
    code = "steps(b * (w + 1), wait=0.3 / (w + 1), peak_vram_mb=b * 10, total_vram_mb=8000)"
    done = here.run("grid", "--batch=8..256", "--workers=0..8", *fake(code))
    lines = done.stdout.splitlines()
    assert lines[0].startswith("Best: batch 256, 8 workers: 2,304 samples/s") and len(lines) <= 30
    assert re.search(r"^ +256 +2\.5 GiB +256~ .* 2,304\*$", done.stdout, re.M)
    assert "waits on the loader" in done.stdout and "--batch 8..1024 --workers 0..16" in done.stdout
    assert "what a model learns" in done.stdout and lines[1].startswith("Use: ")
    assert len(re.findall(r"^\[\d+/\d+\] batch", done.stderr, re.M)) == len(here.calls())
    assert done.stderr.count("no GPU") == 1 and "\x1b" not in done.stdout + done.stderr


def on_a_terminal(here, **env):
    ours, theirs = pty.openpty()
    command = ["grid", "--batch=8,16", "--workers=0", "--confirm=0", *fake("steps(200, pace=0.02)")]
    process = here.start(*command, stdout=theirs, stderr=theirs, env={**here.env, "TERM": "xterm", **env})
    return shown_by(process, ours, theirs)


def test_a_terminal_shows_the_live_rate_the_best_and_the_time_left(here):
    shown = on_a_terminal(here)
    assert "batch 16, 0 workers: 200 samples/s, measuring" in shown
    assert re.search(r"(about \d+ s left|nearly done); best so far: batch 8, 0 workers", shown)
    assert "\x1b[32m" in shown


def test_no_color_is_honoured(here):
    assert not re.search(r"\x1b\[[\d;]*m", on_a_terminal(here, NO_COLOR="1"))


def test_cpu_and_memory_cover_the_whole_tree(here):
    child = "x = bytearray(b'1') * 200_000_000\nopen('full', 'w')\nwhile True: pass"
    code = f"""
subprocess.run(['setsid', '--fork', sys.executable, '-c', {child!r}])
while not os.path.exists('full'): time.sleep(0.01)
steps(100, pace=0.08)"""
    options = ["--batch=8", "--workers=0", "--no-protect", "--warmup-steps=1", "--measure-steps=15"]
    (cell,) = here.json("grid", *options, *fake(code))["trials"]
    assert cell["peak_ram_mb"] > 190 and cell["avg_cpu_pct"] > 10


def test_the_worker_trains_with_no_setting_from_the_user(here):
    here.env.pop("LD_LIBRARY_PATH", None)
    report = here.json("grid", "--batch=16", "--workers=0,1", "--confirm=0", "--axis=optimizer=sgd,adamw")
    assert [cell["status"] for cell in report["trials"]] == ["SUCCESS"] * 4
    assert all(cell["reader_ratio"] > 0 for cell in report["trials"] if cell["num_workers"] == 0)
    assert "--set optimizer=" in report["paste"]


def test_the_workers_nan_and_bad_data_are_named(here):
    (cell,) = here.json("grid", "--batch=16", "--workers=0", "--set=lr=1e30", code=1)["trials"]
    assert cell["status"] == "NAN_LOSS"
    done = here.run("grid", "--data=./nowhere", "--out=out", code=1)
    assert "nowhere" in done.stderr.split("error: stopped")[1] and len(here.trials()) == 3


def test_a_wrong_libtorch_and_a_missing_worker_are_named(here):
    (here.path / "build-version").write_text("2.4.1+cpu\n")
    said = here.run("grid", env={**here.env, "LIBTORCH": str(here.path)}, code=2).stderr
    assert "needs libtorch 2.11" in said and "2.4.1" in said
    alone = subprocess.run(
        [shutil.copy(BINARY, here.path), "grid"], capture_output=True, text=True, cwd=here.path
    )
    assert alone.returncode == 2 and "orchestrate-worker is neither" in alone.stderr


@pytest.mark.parametrize("name", ["vision", "language"])
def test_the_example_configs_run(here, name):
    small = ["--set=image_size=32"] if name == "vision" else ["--set=layers=1", "--set=seq_len=16"]
    options = ["--batch=2", "--workers=1", "--warmup-steps=1", "--measure-steps=2", "--set=precision=fp32"]
    assert best(here.json("grid", "--config", ROOT / f"examples/{name}.toml", *options, *small)) == (2, 1)


def test_verbose_shows_why_each_trial_ran_and_ended_and_leaves_stdout_alone(here):
    grid = ["grid", "--batch=8,16", "--workers=0", "--format=json", *fake("b > 8 and die(CUDA_OOM); steps()")]
    shown = here.run("-v", *grid)
    assert "b8-w0-t1 is a search trial, and starts fresh, since no trial has succeeded" in shown.stderr
    assert "b16-w0-t1 exited with 1" in shown.stderr and "a known sign of gpu_oom" in shown.stderr
    assert json.loads(shown.stdout) == json.loads(here.run(*grid).stdout)
