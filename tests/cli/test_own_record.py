"""A run holds what really ran, overwrites nothing of anyone else, and says how it read its input."""

import json
import os
import shutil
import sys

import pytest
from cli.driver import FAKE_TRIAL, fake

ONE = ["grid", "--out=out", "--batch=8", "--workers=0", "--confirm=0"]


@pytest.mark.parametrize(
    "name, content",
    [
        ("run.json", b'{"lr": 0.1}'),
        ("run.json", b'{"format_version": 1}'),
        ("run.json", b"[1, 2]"),
        ("run.json", b""),
        ("report.html", b"<h1>Mine</h1>"),
        ("report.html", b"\xff\xd8\xff"),
        ("lock", b"mine"),
    ],
)
def test_someone_elses_file_is_refused_and_left_alone(here, name, content):
    (here.path / "out").mkdir()
    (here.path / "out" / name).write_bytes(content)
    for more in ([], ["--fresh"], ["--accept-changes"]):
        assert f"out/{name} is not a file of this" in here.run(*ONE, *more, *fake(), code=2).stderr
    assert {path.name: path.read_bytes() for path in (here.path / "out").iterdir()} == {name: content}


def test_a_page_that_the_job_writes_into_the_folder_is_kept(here):
    shown = here.run(*ONE, *fake("append('out/report.html', 'mine'); steps()"))
    assert here.lines("out/report.html") == ["mine"] and "would be overwritten" in shown.stderr


def test_the_braces_of_hydra_and_the_shell_arrive_whole(here):
    theirs = ["dir=${output}/x", "lr=${batch_size}", "h=${env:HOME}", "${oc.env:NONE}", "${batchs}"]
    here.run(*ONE, *fake("append('argv', json.dumps(sys.argv[2:])); steps()"), *theirs, r"\{batch}{batch}")
    assert json.loads(here.lines("argv")[0]) == [*theirs, "{batch}8"]


def test_resume_in_a_copy_says_where_the_job_runs(here):
    first, copy = here.path / "first", here.path / "copy"
    first.mkdir()
    shutil.copy(FAKE_TRIAL, first / "train.py")
    here.run(*ONE, "--", sys.executable, "train.py", "steps()", cwd=first)
    shutil.copytree(first, copy)
    for cwd in (copy, here.path):
        said = here.run("resume", copy / "out", cwd=cwd).stderr
        assert f"warning: this run's job is the one in {first}, so the copy in {copy}" in said
    assert f"note: the job runs in {first}" in here.run("resume", first / "out").stderr
    assert str(first) not in here.run("resume", "out", cwd=first).stderr


def test_another_number_of_gpus_is_another_job(here, nvml):
    here.run(*ONE, "--gpus-per-trial=2", *fake())
    said = here.run(*ONE, "--gpus-per-trial=1", *fake(), code=2).stderr
    assert "the number of GPUs was `2` and is now `1`" in said


def test_a_job_that_takes_every_gpu_it_sees_is_another_job_with_fewer(here, nvml):
    code = "[take_gpu(99, int(n)) for n in os.environ['CUDA_VISIBLE_DEVICES'].split(',')]; steps(pace=0.01)"
    here.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    here.run(*ONE, "--warmup-steps=1", "--measure-steps=5", *fake(code))
    here.env["CUDA_VISIBLE_DEVICES"] = "0"
    assert "was 2, and is now 1" in here.run("resume", "out", "--batch=8,16", code=2).stderr


def test_another_number_of_ranks_is_another_job(here):
    job = fake(
        "n = int(os.environ['N']); emit(event='facts', world_size=n); [steps(rank=r) for r in range(n)]"
    )
    here.env["N"] = "1"
    here.run(*ONE, *job)
    here.env["N"] = "2"
    assert "GPUs or ranks was 1, and is now 2" in here.run("resume", "out", "--batch=8,16", code=2).stderr
    assert [cell["batch_size"] for cell in here.json("report", "out")["trials"]] == [8]


@pytest.mark.parametrize(
    "flag, read_as",
    [
        ("--tolerance=0.3", "30%"),
        ("--tolerance=1", "1%"),
        ("--max-vram=0.8", "80%"),
        ("--max-vram=500", "500 MiB"),
    ],
)
def test_a_number_with_no_unit_is_echoed_once(here, flag, read_as):
    assert here.run(*ONE, flag, *fake()).stderr.count(f"is read as {read_as}") == 1
    assert "is read as" not in here.run("report", "out", "--tolerance=0.3%").stderr


@pytest.mark.parametrize(
    "code, named",
    [
        ("record(ips='1,234')", '`ips` is "1,234"'),
        ("record(status='SUCCESS', avg_batch_cost='12 ms')", '`avg_batch_cost` is "12 ms"'),
        ("record(ips=0)", "`ips` is 0"),
        ("record(ips=[5])", "`ips` is [5]"),
        ("record(IPS=5)", "has `IPS`"),
        ("record(throughput=5)", 'only ["throughput"]'),
        ("record(ips=5, losses=[0.5] * 300000)", "larger than the limit of 1 MiB"),
        ("emit(t=1, samples='1,024')", '"samples": "1,024"'),
    ],
)
def test_the_error_names_what_is_wrong_with_a_report(here, code, named):
    (cell,) = here.json(*ONE, *fake(code, output=True), code=1)["trials"]
    assert named in cell["error"] and "plain numbers" in cell["advice"]


def test_a_figure_that_cannot_be_read_is_named(here):
    report = here.json(*ONE, *fake("record(ips=5, peak_vram_mb='2 GB')", output=True))
    assert [it for it in report["findings"] if '`peak_vram_mb` is "2 GB"' in it["message"]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_with_a_byte_order_mark_give_the_clean_result(here, encoding):
    code = f"open(sys.argv[2], 'w', encoding='{encoding}').write(json.dumps(dict(ips=5)))"
    clean = here.json(*ONE, *fake(code, output=True))
    for path in [here.path / "out/run.json", *here.trial_files()]:
        path.write_text(path.read_text(), encoding=encoding)
    assert here.json("report", "out") == here.json("resume", "out") == clean and clean["best"]["ips"] == 5


@pytest.mark.parametrize("path, mode", [("/dev/full", "w"), (os.devnull, "r")])
def test_a_failed_write_to_stdout_is_an_error(here, path, mode):
    with open(path, mode) as stdout:
        for command in ([*ONE, *fake()], ["report", "out"], ["completions", "bash"]):
            assert "could not write" in here.run(*command, stdout=stdout, code=1).stderr
