"""The effective batch, checkpointing and tokens. crates/core/tests/accumulation.rs simulates more."""

import sys
from pathlib import Path

import pytest
from cli.driver import best, codes, fake

JOB = ["--", sys.executable, str(Path(__file__).parent / "scripts/accumulating.py")]
TUNE = ["--workers=0", "--out=out"]


@pytest.fixture(autouse=True)
def one_thread(here):
    here.env["OMP_NUM_THREADS"] = "1"


def setting(cell):
    return cell["batch_size"], cell["accumulate"]


def words(here, *args):
    return " ".join(here.run("report", "out", *args).stdout.split())


def test_a_script_that_accumulates_keeps_its_effective_batch(here):
    report = here.json("tune", *TUNE, *JOB, "plain", "--batch=1", "--accumulate=5")
    assert setting(report["best"]) == (5, 1) and report["same_batch"] == report["best"]
    assert report["effective_batch"] == {"from": 5, "to": 5}
    assert [trial["purpose"] for trial in here.trials()] == ["scout", "confirmation"]
    assert "The effective batch stays 5." in words(here)
    assert report["paste"].endswith("--batch=5 --accumulate=1")


def test_a_free_effective_batch_gives_two_answers(here):
    report = here.json("tune", *TUNE, "--batch=1,4,32", "--effective-batch=free", *JOB, "plain", "--batch=1")
    assert (setting(report["best"]), setting(report["same_batch"])) == ((32, 1), (4, 1))
    assert report["effective_batch"] == {"from": 4, "to": 32} and not report["same_batch"]["confirmed"]
    assert "from 4 to 32, so retune the learning rate" in words(here)
    assert "To keep it at 4, use batch 4" in words(here)


def test_an_effective_batch_is_scouted_and_set_with_no_placeholder(here):
    options = ["--batch=1,6", "--effective-batch=12"]
    report = here.json("tune", *TUNE, *options, *JOB, "accelerate", "--batch=1", "--accumulate=1")
    scout, confirmation = here.trials()
    assert (scout["purpose"], confirmation["facts"]["accumulate"]) == ("scout", 2)
    assert (setting(report["best"]), report["effective_batch"]) == ((6, 2), {"from": 1, "to": 12})
    assert "accumulation_unmeasured" not in codes(report)


def test_checkpointing_is_turned_on_where_nothing_fits_without_it(here):
    report = here.json("tune", *TUNE, *JOB, "trainer", "--batch=1", "--accumulate=5", "--room=0.5")
    assert (setting(report["best"]), report["best"]["axes"]) == ((5, 1), {"activation_checkpointing": "on"})
    assert report["effective_batch"] == {"from": 5, "to": 5} and "nothing fits without it" in words(here)
    assert report["paste"].endswith("--batch=5 --accumulate=1 --room=0.5 --gradient-checkpointing")


def test_cells_are_ranked_by_real_tokens_in_every_format(here):
    code = "steps(100 if b == 8 else 80, tokens=b * (10 if b == 8 else 20), padding=5 * b)"
    report = here.json("grid", "--batch=8,16", *TUNE, "--baseline=8,0", *fake(code))
    assert best(report) == (16, 0) and report["gain"]["speedup"] == pytest.approx(1.6)
    assert [cell["tokens_per_second"] for cell in report["trials"]] == pytest.approx([1600, 1000])
    assert report["best"]["padding_share"] == pytest.approx(0.2)
    assert (report["effective_batch"], report["same_batch"]["batch_size"]) == ({"from": 8, "to": 16}, 8)
    for form in ["table", "md", "html"]:
        text = words(here, f"--format={form}")
        assert "1,600" in text and "padding" in text and "from 8 to 16" in text
    assert {"tokens_per_second", "padding_share"} <= set(words(here, "--format=csv").split()[0].split(","))


def test_data_that_is_no_text_has_no_tokens_and_all_ranks_count(here):
    code = "emit(event='facts', world_size=2); steps(rank=0); clock = 0; steps(rank=1)"
    report = here.json("grid", "--batch=8", *TUNE, *fake(code))
    assert (report["best"]["tokens_per_second"], report["best"]["padding_share"]) == (None, None)
    assert (report["effective_batch"], report["same_batch"]) == ({"from": None, "to": 16}, None)


@pytest.mark.parametrize("value", ["0", "some"])
def test_a_bad_effective_batch_is_refused(here, value):
    assert "or `free`" in here.run("tune", f"--effective-batch={value}", *fake(), code=2).stderr
