"""Inference jobs, jobs that show no step, ranks that share a batch, and limits on the workers."""

import sys

import pytest
from cli.driver import best, fake, words_of

GRID = ["grid", "--workers=0", "--confirm=0", "--out=out"]
SCORING = """
import sys, time, torch
model = torch.nn.Linear(4, 1)
with torch.no_grad():
    for batch in torch.utils.data.DataLoader(torch.rand({samples}, 4), 8):
        time.sleep(0.05), model(batch)
{end}
"""


def messages(report, code):
    return [finding["message"] for finding in report["findings"] if finding["code"] == code]


def scoring(here, samples, end=""):
    (here.path / "score.py").write_text(SCORING.format(samples=samples, end=end))
    return ["--", sys.executable, "score.py"]


def test_an_inference_job_is_scouted_and_confirmed(here):
    result = here.run("tune", "--batch=8,64", "--workers=0", "--out=out", *scoring(here, 100_000))
    assert [trial["purpose"] for trial in here.trials()] == ["scout", "confirmation"]
    assert best(here.json("report", "out")) == (64, 0)
    said = words_of(result)
    assert "measured as inference" in said and "learns" not in said


def test_a_job_that_might_have_trained_runs_once_to_its_end_and_then_as_inference(here):
    command = scoring(here, 200, "if len(sys.argv) > 1: model.train()")
    result = here.run(*GRID, "--batch=8", *command)
    assert "runs again as an inference job" in " ".join(result.stderr.split())
    assert [(it["status"], it["facts"]["inference"]) for it in here.trials()] == [("SUCCESS", True)]
    assert "--kind training" in here.run(*GRID, "--batch=8", "--kind=training", *command, code=2).stderr


def test_steps_that_were_taken_for_inference_do_not_count(here):
    code = "emit(event='facts', inference=True); steps(9000, 20); "
    code += "emit(event='facts', inference=False); steps(100)"
    assert here.json(*GRID, "--batch=8", *fake(code))["best"]["ips"] == pytest.approx(100)


def test_a_busy_job_with_no_step_stops_the_run_after_three_trials(here):
    busy = ["--", "sh", "-c", "while :; do echo busy; sleep 0.01; done"]
    result = here.run(*GRID, "--batch=8..256", "--timeout=1", *busy, code=1)
    assert len(here.trials()) == 3
    assert "every setting would fail alike" in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("data", "batches"),
    [("abcd", 4), ("aaaa", 1), ("abab", 2), (["a", None, "b", None], 2), ([None] * 4, 4)],
)
def test_ranks_that_share_a_batch_count_once(here, data, batches):
    code = f"emit(event='facts', world_size=4)\nfor rank, data in enumerate({data!r}):\n"
    code += "    clock = 0; emit(event='rank', rank=rank, data=data); steps(100, rank=rank)"
    report = here.json(*GRID, "--batch=8", *fake(code))
    assert report["best"]["ips"] == pytest.approx(100 * batches)
    assert len(messages(report, "shared_batches")) == (batches < 4)


@pytest.mark.parametrize("derives", [False, True])
def test_an_accumulation_that_the_job_derives_is_not_the_users_to_set(here, derives):
    code = f"emit(event='facts', accumulate=2, own_accumulate=8, derives_accumulation={derives}); steps()"
    result = here.run(*GRID, "--batch=32", "--effective-batch=64", *fake(code))
    assert ("set gradient accumulation" in result.stdout + result.stderr) != derives


def test_a_scout_tries_no_more_workers_than_the_job_takes(here):
    (here.path / "train.py").write_text(
        "import time, torch\n"
        "model = torch.nn.Linear(4, 1); optimizer = torch.optim.SGD(model.parameters(), 0)\n"
        "slowly = lambda rows: time.sleep(0.05) or torch.stack(rows)\n"
        "for batch in torch.utils.data.DataLoader(torch.rand(99999, 4), 8, collate_fn=slowly):\n"
        "    model(batch).sum().backward(), optimizer.step()"
    )
    command = ["--", sys.executable, "train.py", "{workers}"]
    report = here.json("tune", "--batch=8", "--workers=0,2", "--out=out", *command)
    assert (best(report), len(here.trials())) == ((8, 0), 2)
    assert "no loader workers" in messages(report, "workers_limited")[0]
