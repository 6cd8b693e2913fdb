"""`tune --speedups` on an unedited script whose steps sleep. The method is simulated in crates/core/tests."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest
from cli.driver import ROOT, codes, fake, words_of

TUNE = ["tune", "--speedups", "--batch=8", "--workers=0", "--out=out"]


@pytest.fixture
def train(here):
    # Compiling takes minutes on a busy CPU. This makes `torch.compile` do nothing.
    here.env.update(OMP_NUM_THREADS="1", TORCHDYNAMO_DISABLE="1")
    shutil.copy(Path(__file__).parent / "scripts/switchable.py", here.path / "train.py")
    return ["--", sys.executable, "train.py"]


def by_name(report):
    return {speedup["name"]: speedup for speedup in report["speedups"]}


def test_a_switch_that_crashes_costs_only_itself_and_the_answer_has_the_others_code(here, train):
    report = here.json(*TUNE, *train, "views")
    bf16, layout = by_name(report)["bf16"], by_name(report)["channels_last"]
    assert (bf16["recommended"], bf16["numerics"]) == (True, "close")
    assert bf16["low"] <= bf16["speedup"] <= bf16["high"]
    assert (layout["recommended"], layout["why_not"], layout["speedup"]) == (False, "failed", None)
    assert report["speedups_summary"]["tried_at"] == {"batch_size": 8, "num_workers": 0}
    assert report["same_batch"] == report["best"] and report["speedups_summary"]["in_same_batch"]
    proof = here.trials()[-1]
    assert not proof["forked"] and all(it["forked"] for it in here.trials() if it["purpose"] == "tryout")
    assert "bf16" in proof["speedups"] and proof["id"] in report["best"]["trial_ids"]
    for form in ["table", "md", "html"]:
        shown = " ".join(here.run("report", "out", f"--format={form}").stdout.split())
        assert "around each call of net, as at train.py:" in shown and "torch.bfloat16):" in shown
        assert "does not prove that training converges" in shown and "channels_last (failed: crash)" in shown


def test_a_switch_that_harms_is_never_recommended_and_an_interrupted_tryout_goes_on(here, train):
    process = here.start(*TUNE, "-v", *train, "touchy")
    assert any('next task is Compare, with ["channels_last"]' in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130
    assert here.json("report", "out")["speedups_summary"]["ending"] == "unfinished"

    bf16 = by_name(here.json("resume", "out"))["bf16"]
    assert (bf16["recommended"], bf16["numerics"]) == (False, "differs")
    first, *later = [trial["tryout"]["entries"] for trial in here.trials() if trial["purpose"] == "tryout"]
    assert "bf16" in json.dumps(first) and later and "bf16" not in json.dumps(later)


def test_the_scripts_own_batch_goes_without_switches_that_slow_it(here, train):
    report = here.json("tune", "--speedups", "--batch=8,32", "--workers=0", "--out=out", *train, "costly")
    assert report["best"]["batch_size"] == 32 and by_name(report)["bf16"]["recommended"]
    assert (report["same_batch"]["batch_size"], report["speedups_summary"]["in_same_batch"]) == (8, False)
    assert ", without the speed-ups: " in " ".join(here.run("report", "out").stdout.split())


def test_an_own_setting_outside_the_ranges_is_said_to_win_with_the_speed_ups(here, train):
    shown = here.run("tune", "--speedups", "--batch=1,2", "--workers=0", *train)
    assert "With the speed-ups, your current setting (batch 8, 0 workers) was faster" in words_of(shown)


def test_no_note_advises_a_switch_that_gained_nothing_in_its_turns(here):
    shutil.copytree(ROOT / "tests/fixtures/speedups", here.path / "out")
    report = here.json("report", "out")
    assert by_name(report)["persistent_workers"]["why_not"] == "no_gain"
    assert "worker_restart" not in codes(report)

    tryout = here.path / "out/trials/b1024-w12-t1.json"
    tryout.write_text(tryout.read_text().replace('"persistent_workers"', '"another"'))
    assert "worker_restart" in codes(here.json("report", "out"))


def test_a_job_that_reports_its_own_steps_is_told_why_none_was_tried(here):
    report = here.json(*TUNE, *fake())
    assert (report["speedups"], report["speedups_summary"]["ending"]) == ([], "out_of_reach")
    assert "Speed-ups: Not tried." in " ".join(here.run("report", "out").stdout.split())


def test_without_the_flag_none_is_tried_and_grid_refuses_it(here):
    assert "speedups" not in here.json("tune", "--batch=8", "--workers=0", *fake())
    assert "tune" in here.run("grid", "--speedups", *fake(), code=2).stderr
