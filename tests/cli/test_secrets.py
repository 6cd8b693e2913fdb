"""A secret reaches the trial and no report, and masking it never changes what runs."""

import json

import pytest
from cli.driver import fake

GRID = ["grid", "--out=out", "--batch=8,16", "--workers=0", "--confirm=0"]
ECHO = "append('argv', json.dumps(sys.argv[2:])); print(sys.argv); b == 16 and die(str(sys.argv)); steps()"
FORMATS = ["table", "json", "csv", "md", "html"]


def readable_by_others(here, secret):
    files = [path for path in (here.path / "out").rglob("*") if path.is_file()]
    return [path for path in files if secret in path.read_text() and path.stat().st_mode & 0o077]


def argv(here):
    return {tuple(json.loads(line)) for line in here.lines("argv")}


@pytest.mark.parametrize(
    "words",
    [
        ["--hf-token", "hf_MadeUpMadeUpMadeUp"],
        ["postgres://me:MadeUp-1@db/runs"],
        ["wandb.api_key=MadeUp123"],
        ["--db-password", 'it\'s "MadeUp" & long'],
        ["https://store/data.tar?sig=MadeUp%2B&x=1"],
    ],
)
def test_a_secret_in_the_command_is_in_no_report_and_resumes(here, words):
    shown = [here.run("-v", *GRID, *fake(ECHO), *words), here.run("resume", "out", "--batch=4")]
    shown += [here.run("report", "out", "--format", name) for name in FORMATS]
    here.run(*GRID, "--out=plain", *fake("steps()"))
    shown += [here.run("compare", "out", "plain", "--format", name) for name in FORMATS]
    shown.append(here.run(*GRID, *fake("steps()"), code=2))
    assert not [run.args for run in shown if "MadeUp" in run.stdout + run.stderr]
    assert "***" in shown[3].stdout and "MadeUp" not in (here.path / "out/report.html").read_text()
    assert argv(here) == {tuple(words)} and not readable_by_others(here, "MadeUp")


@pytest.mark.parametrize("command", [["vram"], ["validate", "--max-batch=8"], ["monitor"]])
def test_the_other_commands_mask_it_too(here, command):
    job = ["--", "true"] if command == ["monitor"] else ["--batch=8", *fake()]
    shown = here.run(*command, "--format=json", *job, "--token=MadeUp123")
    assert "--token=***" in shown.stdout + shown.stderr and "MadeUp" not in shown.stdout + shown.stderr


def test_a_secret_among_the_values_of_an_axis_is_masked(here):
    axis = "--axis=db=mysql://me:MadeUp1@a,hf_MadeUpMadeUpMadeUp"
    shown = [here.run(*GRID, axis, *fake(ECHO), "{db}")]
    shown += [here.run("report", "out", "--format", name) for name in FORMATS]
    shown += [here.run("compare", "out", "out", "--format", name) for name in FORMATS]
    assert not [run.args for run in shown if "MadeUp" in run.stdout + run.stderr]
    assert not list(here.path.glob("out/**/*MadeUp*"))
    assert len(argv(here)) == 2 and not readable_by_others(here, "MadeUp")


def test_a_secret_that_the_trial_reads_from_a_file_is_masked_in_its_log(here):
    text = "hub: hf_MadeUpMadeUpMadeUp\ndb: mysql://me:MadeUp@a\n+ WANDB_API_KEY=MadeUp12\nforward pass: 0.12"
    (here.path / "config").write_text(text)
    slowly = "[(print(c, end='', flush=True), time.sleep(0.002)) for c in open('config').read()]"
    here.run(*GRID, *fake(f"import time; {slowly}; steps()"))
    log = (here.path / "out/trials/b8-w0-t1.log").read_text()
    assert "hub: ***\ndb: mysql://me:***@a\n+ WANDB_API_KEY=***\nforward pass: 0.12" in log


def test_a_run_with_no_secret_can_be_read_by_others(here):
    here.run(*GRID, *fake(), "--max-tokens", "4096", "--eos-token", "</s>")
    assert (here.path / "out/run.json").stat().st_mode & 0o044
    assert here.json("report", "out")["job"].endswith("--max-tokens 4096 --eos-token '</s>'")


@pytest.mark.parametrize("later", ["imagenet", "newsecret99", None])
def test_a_password_that_is_also_a_word_of_the_job_changes_nothing(here, later):
    here.path = here.path / "imagenet"
    here.path.mkdir()
    here.env["DB_PASSWORD"] = "imagenet"
    here.run(*GRID, "--axis=set=imagenet", *fake(ECHO), "/data/imagenet", "imagenet", "{set}")
    del here.env["DB_PASSWORD"]
    here.env.update({"DB_PASSWORD": later} if later else {})
    report = here.json("resume", "out", "--batch=4,8")
    assert argv(here) == {("/data/imagenet", "imagenet", "imagenet")} and len(here.calls()) == 3
    assert "imagenet" not in report["job"]


def test_a_token_from_the_environment_is_not_stored_and_must_stay_the_same(here):
    secret = here.env["HF_TOKEN"] = "hf_0123456789abcdef"
    here.run(*GRID, *fake(f"print(os.environ); {ECHO}"), f"--token={secret}")
    here.run("resume", "out", "--batch=4")
    assert not [path for path in here.path.glob("out/**/*") if path.is_file() and secret in path.read_text()]
    del here.env["HF_TOKEN"]
    assert "export HF_TOKEN" in here.run("resume", "out", code=2).stderr
    renewed = here.env["HF_TOKEN"] = "hf_fedcba9876543210"
    assert "HF_TOKEN, which now has another value" in here.run("resume", "out", code=2).stderr
    assert argv(here) == {(f"--token={secret}",)}
    here.run(*GRID, "--batch=2", *fake(f"print(os.environ); {ECHO}"), f"--token={renewed}")
    assert (f"--token={renewed}",) in argv(here)


def test_a_command_that_the_release_stored_with_a_variable_resumes(here):
    here.env["DB_PASSWORD"] = "imagenet"
    here.run(*GRID, *fake(ECHO), "/data/imagenet")
    manifest = json.loads((here.path / "out/run.json").read_text())
    del manifest["secrets"]
    (here.path / "out/run.json").write_text(json.dumps(manifest).replace("imagenet", "{env:DB_PASSWORD}"))
    here.run("resume", "out", "--batch=4")
    here.run(*GRID, "--batch=2", *fake(ECHO), "/data/imagenet")
    assert argv(here) == {("/data/imagenet",)} and len(here.calls()) == 4
